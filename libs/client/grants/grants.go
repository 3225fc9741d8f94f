// Package grants holds the requests and replies of the admission service. It does no I/O: package
// client sends them, and programs in other languages send the same objects as JSON.
//
// A request's id does two jobs. It makes the request safe to repeat, and it proves who holds the
// grant: listings and events show only the grant id, which is a hash of it. So choose it at random.
package grants

import (
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/libs/schedule"
)

// ID returns the id of the grant that a request with this id leads to.
func ID(requestID string) string { return events.ContentID("grant", requestID) }

// Request asks for memory on one or more GPUs of one node.
type Request struct {
	// RequestID is the same each time that this request is sent.
	RequestID string `json:"request_id"`
	// UserName says who asks. Users take turns in the queue, and each user's grants count towards one cap.
	UserName string `json:"user_name"`
	// Workload names the job, as <kind>:<scope>/<name>.
	Workload string `json:"workload,omitempty"`
	// Name is the user's own name for the job. Several jobs may have the same.
	Name string `json:"name,omitempty"`
	// Priority orders the user's own waiters, the highest first. It gains nothing against another user's.
	Priority int64 `json:"priority,omitempty"`
	// Model keeps to GPUs whose name has all of these words, such as "a100 80gb".
	Model string `json:"model,omitempty"`
	// Node limits the choice to one machine.
	Node string `json:"node,omitempty"`
	// GPUIDs asks for exactly these GPUs, each as <node>/<UUID> or <node>/<index>.
	GPUIDs []string `json:"gpu_ids,omitempty"`
	// GPUCount is the number of GPUs. The default is one, or the length of GPUIDs.
	GPUCount int `json:"gpu_count,omitempty"`
	// Bytes is the memory on each GPU. With a schedule it defaults to the peak. With Whole it is the least that a GPU
	// must have.
	Bytes int64 `json:"bytes,omitempty"`
	// Whole asks for GPUs that nobody else uses.
	Whole bool `json:"whole,omitempty"`
	// Schedule is the job's memory schedule, not yet bound to a grant.
	Schedule *schedule.Record `json:"schedule,omitempty"`
	// Movable lets the planner move the job.
	Movable bool `json:"movable,omitempty"`
	// AllowSimulated accepts a simulated GPU.
	AllowSimulated bool `json:"allow_simulated,omitempty"`
	// Wait queues a request that does not fit now. The caller keeps its place by sending the request again.
	Wait bool `json:"wait,omitempty"`
	// LeaseMS is how long the grant lasts without a renewal. The default is the service's.
	LeaseMS int64 `json:"lease_ms,omitempty"`
	// MigrationID makes this a reservation for a move: the moved job may adopt it, and the cap does not apply.
	MigrationID string `json:"migration_id,omitempty"`
}

// State is where a request stands.
type State string

// The states of a request.
const (
	Queued  State = "queued"  // it waits for its turn
	Granted State = "granted" // it holds memory
	Lapsed  State = "lapsed"  // it holds memory, and its renewals have stopped
	Refused State = "refused" // it ended with no grant
	Ended   State = "ended"   // it held memory, and has given it up or lost it
)

// Cause says why a request is refused or has ended. Later versions may add causes.
type Cause string

// The causes.
const (
	NoRoom    Cause = "no_room"    // it does not fit now
	NeverFits Cause = "never_fits" // it would not fit even if every other job ended
	Invalid   Cause = "invalid"    // the request is malformed
	OverLimit Cause = "over_limit" // the queue or the ledger is full
	NotHolder Cause = "not_holder" // the grant is somebody else's
	Unknown   Cause = "unknown"    // the ledger has no such grant or GPU
	Released  Cause = "released"   // its holder ended it
	Cancelled Cause = "cancelled"  // it was ended with Cancel
	Expired   Cause = "expired"    // its holder fell silent
)

// Decision answers every call on one request.
type Decision struct {
	// State is where the request stands now.
	State State `json:"state"`
	// Cause is set when the state is refused or ended.
	Cause Cause `json:"cause,omitempty"`
	// Reason says in words why the request holds no memory.
	Reason string `json:"reason,omitempty"`
	// Grant is set when the state is granted or lapsed.
	Grant *Grant `json:"grant,omitempty"`
	// Position is the place in the queue, from 1.
	Position int `json:"position,omitempty"`
	// RetryMS is when a queued request should be sent again.
	RetryMS int64 `json:"retry_ms,omitempty"`
	// GPUs says how much is free where, and who holds the rest, for the roomiest GPUs.
	GPUs []Room `json:"gpus,omitempty"`
	// Warnings answer a renewal. They say that the job exceeds its grant, or that a GPU of it has failed or is drained.
	Warnings []string `json:"warnings,omitempty"`
}

// Grant is memory that is held, or waited for.
type Grant struct {
	GrantID     string `json:"grant_id"`
	State       State  `json:"state"`
	Node        string `json:"node"` // empty while it waits for any node
	GPUs        []GPU  `json:"gpus"` // empty while it waits
	GPUCount    int    `json:"gpu_count"`
	Bytes       int64  `json:"bytes"` // on each GPU
	Whole       bool   `json:"whole"`
	UserName    string `json:"user_name"`
	Workload    string `json:"workload"`
	Name        string `json:"name,omitempty"`
	Priority    int64  `json:"priority,omitempty"`
	Model       string `json:"model,omitempty"`
	Movable     bool   `json:"movable"`
	Simulated   bool   `json:"simulated"`
	MigrationID string `json:"migration_id,omitempty"`
	Adopted     bool   `json:"adopted,omitempty"`  // the moved job has taken the reservation over
	Position    int    `json:"position,omitempty"` // its place in the queue, from 1
	LeaseMS     int64  `json:"lease_ms"`

	AskedUnixUS   int64  `json:"asked_unix_us"`
	GrantedUnixUS *int64 `json:"granted_unix_us"`
	PeakUsedBytes *int64 `json:"peak_used_bytes"` // on one GPU; null until a process is measured

	// KeptBy is a process of the job, while the `run` that started it has ended or is suspended. Nothing can move it then.
	KeptBy *Process `json:"kept_by,omitempty"`

	// Schedule is bound to the first GPU. Listings leave it out.
	Schedule *schedule.Record `json:"schedule,omitempty"`
}

// GPUIDs lists the granted GPUs' ids.
func (g *Grant) GPUIDs() []string {
	ids := make([]string, len(g.GPUs))
	for i, gpu := range g.GPUs {
		ids[i] = gpu.GPUID
	}
	return ids
}

// Process is a process on a grant's node.
type Process struct {
	PID  int    `json:"pid"`
	Name string `json:"name"` // its program's, with no arguments
}

// GPU says how to address a granted device.
type GPU struct {
	GPUID            string        `json:"gpu_id"`
	Vendor           events.Vendor `json:"vendor"`
	DeviceIdentifier string        `json:"device_identifier"` // the UUID, else the PCI address, else index-N
	DeviceIndex      *int64        `json:"device_index"`
	// VendorIndex counts only the node's devices of the same vendor, in the order of their PCI addresses.
	VendorIndex int64 `json:"vendor_index"`
}

// Room says what a GPU has free, and who holds the rest.
type Room struct {
	GPUID      string   `json:"gpu_id"`
	TotalBytes *int64   `json:"total_bytes"`
	FreeBytes  *int64   `json:"free_bytes"` // null if it is unknown
	Simulated  bool     `json:"simulated"`
	Closed     string   `json:"closed,omitempty"` // why the GPU takes no grants
	Holders    []Holder `json:"holders"`          // the largest first
}

// Holder is a grant on a GPU, or memory that is in use there outside any grant.
type Holder struct {
	GrantID  string `json:"grant_id,omitempty"` // empty for use outside grants
	UserName string `json:"user_name,omitempty"`
	Workload string `json:"workload,omitempty"`
	Bytes    int64  `json:"bytes"`
}
