package events

import "github.com/gpuyard/gpuyard/libs/schedule"

// The actions of a grant event. Later versions may add more.
const (
	GrantQueued    = "queued"    // the request does not fit yet, and waits
	GrantGranted   = "granted"   // the memory is reserved; it comes again if a running job resumes a grant that expired
	GrantRefused   = "refused"   // the request ends with no grant: it did not fit, gave up waiting or was cancelled
	GrantAdopted   = "adopted"   // a moved job took over the reservation that was made for it
	GrantExceeded  = "exceeded"  // the job's processes hold more than was granted
	GrantLapsed    = "lapsed"    // renewals stopped; the memory stays reserved while processes live or the node is silent
	GrantRenewed   = "renewed"   // the holder of a lapsed grant is heard from again
	GrantReleased  = "released"  // the holder, or an operator, ended the grant
	GrantExpired   = "expired"   // a lapsed grant has no process left, and ends
	GrantDrained   = "drained"   // the GPUs take no new grants
	GrantUndrained = "undrained" // the GPUs' drain ends, and so does their hardware fault unless KeepsFaults is set
)

// Grant is a step in the life of a grant of GPU memory, or a GPU's drain. Each step repeats the whole grant.
type Grant struct {
	Envelope
	// Node is the machine's name. It is empty until a request for any node is granted.
	Node string `json:"node"`
	// Action is queued, granted, refused, adopted, exceeded, lapsed, renewed, released, expired, drained or undrained.
	Action string `json:"action"`
	// GrantID is shared by the events of one request. It is empty for drained and undrained.
	GrantID string `json:"grant_id"`
	// GPUIDs are the granted or drained GPUs. Before a grant they are those that the request named, if any.
	GPUIDs []string `json:"gpu_ids"`
	// GPUCount is the number of GPUs asked for.
	GPUCount int64 `json:"gpu_count"`
	// GrantBytes is the memory asked for, or granted, on each of them.
	GrantBytes int64 `json:"grant_bytes"`
	// Whole says that the job shares its GPUs with no other grant.
	Whole bool `json:"whole"`
	// Workload is the job.
	Workload string `json:"workload"`
	// UserName asked for the grant, or for the drain.
	UserName string `json:"user_name"`
	// Movable says that the job lets the planner move it.
	Movable bool `json:"movable"`
	// MigrationID is set on a grant that was reserved as the target of a move.
	MigrationID *string `json:"migration_id"`
	// GrantedUnixUS is when the memory was reserved, and null before that.
	GrantedUnixUS *int64 `json:"granted_unix_us"`
	// WaitMS is the time spent in the queue.
	WaitMS *int64 `json:"wait_ms"`
	// PeakUsedBytes is the most that the job's processes were measured to hold on one GPU so far.
	PeakUsedBytes *int64 `json:"peak_used_bytes"`
	// ExitCode is the job's exit code, on a release that reports one.
	ExitCode *int64 `json:"exit_code"`
	// Reason explains the step in words.
	Reason string `json:"reason"`
	// Schedule is the job's memory schedule, if it gave one. Once granted it is bound to the first of the GPUs.
	Schedule *schedule.Record `json:"schedule"`
	// KeepsFaults marks an undrain that only ends a drain, as that of a whole node does, and overrides no hardware fault.
	KeepsFaults bool `json:"keeps_faults,omitempty"`
	// Name is the user's own name for the job, if it has one.
	Name string `json:"name,omitempty"`
	// Priority orders the job among its own user's waiters, the highest first. It is left out if it is 0.
	Priority int64 `json:"priority,omitempty"`
}

func (g *Grant) route() (Type, string) { return TypeGrant, g.Node }
