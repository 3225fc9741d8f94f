package slurm

import (
	"cmp"
	"strconv"
	"strings"
	"time"

	"github.com/gpuyard/gpuyard/internal/eventtime"
	"github.com/gpuyard/gpuyard/internal/optional"
	"github.com/gpuyard/gpuyard/libs/events"
)

// Reporter is Slurm's name in job events, allocations and workloads.
const Reporter = "slurm"

// Job is one job, one task of an array, or all of an array's tasks that still wait. An empty field is unknown.
// Its texts are printable and short, but for Comment.
type Job struct {
	// ID is the job's number. Each task of an array has its own, and those that still wait share the array's.
	ID      string `json:"id"`
	ArrayID string `json:"array_id,omitempty"`
	// ArrayIndex is nil for the tasks that still wait.
	ArrayIndex *int64 `json:"array_index,omitempty"`
	// HetID is the number of the heterogeneous job that this is a part of.
	HetID string `json:"het_id,omitempty"`

	Name      string `json:"name,omitempty"`
	User      string `json:"user,omitempty"`
	UID       int    `json:"uid"`
	Account   string `json:"account,omitempty"`
	Partition string `json:"-"`
	QOS       string `json:"-"`
	// Comment is as its user wrote it, and must not enter an event.
	Comment string `json:"-"`

	// State is Slurm's word, such as PENDING, RUNNING or TIMEOUT.
	State string `json:"state"`
	// Reason is Slurm's word for why it waits or failed, such as Resources.
	Reason string `json:"reason,omitempty"`
	// Status is how its script or command ended: as wait(2) gives it, or as CODE:SIGNAL.
	Status string `json:"status,omitempty"`

	// Batch says that it has a script, and Requeue that the script may be started again. Restarts counts those starts.
	Batch    bool `json:"-"`
	Requeue  bool `json:"-"`
	Restarts int  `json:"restarts,omitempty"`

	Submitted time.Time `json:"submitted,omitzero"`
	// Started is zero unless it has been given nodes, and Ended unless it is over.
	Started   time.Time     `json:"started,omitzero"`
	Ended     time.Time     `json:"ended,omitzero"`
	TimeLimit time.Duration `json:"time_limit,omitempty"`

	// Nodes are those that it has, or had when it ended.
	Nodes []string `json:"-"`
	// AsksForGPUs says that it asked for GPUs or parts of them. A job that has a node to itself gets them unasked.
	AsksForGPUs bool `json:"asks_for_gpus,omitempty"`
	// GPUsAsked is the number of whole GPUs that it asked for in all.
	GPUsAsked int `json:"gpus_asked,omitempty"`
	// GPUs is what it was given, by node. It is nil until Client.Locate or a Poller has asked, and then has no entry
	// for a node on which it has none.
	GPUs map[string]GPUs `json:"gpus,omitempty"`
}

// states gives the meaning of Slurm's. Those that pass, such as COMPLETING, hide the state behind them and have none.
var states = map[string]events.JobState{
	"PENDING":       events.JobWaiting,
	"REQUEUED":      events.JobWaiting,
	"REQUEUE_FED":   events.JobWaiting,
	"REQUEUE_HOLD":  events.JobWaiting,
	"RESV_DEL_HOLD": events.JobWaiting,
	"SPECIAL_EXIT":  events.JobWaiting,
	"EXPEDITING":    events.JobWaiting,
	"CONFIGURING":   events.JobRunning,
	"RUNNING":       events.JobRunning,
	"RESIZING":      events.JobRunning,
	"SIGNALING":     events.JobRunning,
	"SUSPENDED":     events.JobSuspended,
	"STOPPED":       events.JobSuspended,
	"COMPLETED":     events.JobCompleted,
	"FAILED":        events.JobFailed,
	"BOOT_FAIL":     events.JobFailed,
	"NODE_FAIL":     events.JobFailed,
	"LAUNCH_FAILED": events.JobFailed,
	"CANCELLED":     events.JobCancelled,
	"REVOKED":       events.JobCancelled,
	"TIMEOUT":       events.JobTimedOut,
	"DEADLINE":      events.JobTimedOut,
	"OUT_OF_MEMORY": events.JobOutOfMemory,
	"PREEMPTED":     events.JobPreempted,
}

// Holds reports whether the job has its nodes and GPUs now. A suspended job keeps its GPUs.
func (j Job) Holds() bool {
	return states[j.State] == events.JobRunning || states[j.State] == events.JobSuspended
}

// Waits reports whether the job is in the queue.
func (j Job) Waits() bool { return states[j.State] == events.JobWaiting }

// Over reports whether the job has ended, and Slurm says how.
func (j Job) Over() bool {
	state, known := states[j.State]
	return known && state.IsEnd()
}

// UsesGPUs reports whether the job asked for GPUs or was given any.
func (j Job) UsesGPUs() bool { return j.AsksForGPUs || len(j.GPUs) > 0 }

// GPUCount is the number of GPUs that the job was given, whole or in part, or else the number that it asked for.
func (j Job) GPUCount() int {
	count := 0
	for _, gpus := range j.GPUs {
		count += max(len(gpus.Indices), gpus.Count)
	}
	return cmp.Or(count, j.GPUsAsked)
}

// SameRun reports whether both describe one start of one job.
func (j Job) SameRun(other Job) bool {
	return j.ID == other.ID && j.Restarts == other.Restarts && j.Submitted.Equal(other.Submitted)
}

// Exact names the job to Slurm's commands, for which an array's own number means all of its tasks.
func (j Job) Exact() string {
	if j.ArrayIndex != nil {
		return j.ArrayID + "_" + strconv.FormatInt(*j.ArrayIndex, 10)
	}
	return j.ID
}

// Scope is what the job belongs to: its account, or else its user.
func (j Job) Scope() string {
	return strings.ReplaceAll(cmp.Or(j.Account, j.User, "unknown"), "/", "_")
}

// Workload is the job's name in measurements, such as slurm:vision/4012.
func (j Job) Workload() string { return Reporter + ":" + j.Scope() + "/" + j.ID }

// JobID returns the number in a workload's name, or "" if that is no job of Slurm's.
func JobID(workload string) string {
	_, id, _ := strings.Cut(workload, "/")
	if !strings.HasPrefix(workload, Reporter+":") || !isJobID(id) {
		return ""
	}
	return id
}

func isJobID(text string) bool {
	_, err := strconv.ParseUint(text, 10, 32)
	return err == nil
}

// Event reports the whole job, without an envelope. It is nil while the job is between states, as when it completes.
func (j Job) Event() *events.Job {
	state, known := states[j.State]
	if !known {
		return nil
	}
	return j.EventAs(state)
}

// EventAs is Event with a state that Slurm did not give, such as the end of a job that it has forgotten.
func (j Job) EventAs(state events.JobState) *events.Job {
	event := &events.Job{
		Workload:        j.Workload(),
		Reporter:        Reporter,
		State:           &state,
		Name:            optional.UnlessZero(j.Name),
		UserName:        optional.UnlessZero(j.User),
		Account:         optional.UnlessZero(j.Account),
		ArrayID:         optional.UnlessZero(j.ArrayID),
		ArrayIndex:      j.ArrayIndex,
		GPUCount:        optional.UnlessZero(int64(j.GPUCount())),
		TimeLimitMS:     optional.UnlessZero(j.TimeLimit.Milliseconds()),
		SubmittedUnixUS: eventtime.UnixUS(j.Submitted),
		StartedUnixUS:   eventtime.UnixUS(j.Started),
		EndedUnixUS:     eventtime.UnixUS(j.Ended),
	}

	if state.IsEnd() && !j.Started.IsZero() {
		event.ExitCode, event.Signal = j.exit()
	}

	// A job that is cancelled keeps the reason for which it waited, and one that is killed gets that of a failed launch.
	switch {
	case j.State == "NODE_FAIL":
		event.Reason = new("one of its nodes failed")
	case state == events.JobWaiting, state == events.JobFailed && event.ExitCode == nil:
		event.Reason = optional.UnlessZero(j.Reason)
	}
	return event
}

// maxSignal is the highest signal. Slurm has higher numbers of its own, as for a job that ran out of memory.
const maxSignal = 64

// exit gives the code as a shell does. Slurm also writes 0 for a job that it ended with no status.
func (j Job) exit() (code, signal *int64) {
	codeText, signalText, isPair := strings.Cut(j.Status, ":")
	exited := number(codeText)
	killed := number(signalText)
	if !isPair {
		killed = exited & 0x7f
		exited >>= 8
	}

	switch {
	case killed > maxSignal || exited > 255:
		return nil, nil
	case killed > 0:
		return new(int64(128 + killed)), new(int64(killed))
	case exited > 0 || j.State == "COMPLETED":
		return new(int64(exited)), nil
	}
	return nil, nil
}
