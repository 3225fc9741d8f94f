package events

// ActionKind says what was done. Later versions may add kinds, so act only on those that you know.
type ActionKind string

// The kinds of action.
const (
	ActionEmptied ActionKind = "emptied" // the GPU or node has no work, and the planner keeps it so
	ActionReused  ActionKind = "reused"  // a GPU or node that was emptied is in use again, or is about to be
)

// ActionOutcome says whether an action took place. Later versions may add outcomes.
type ActionOutcome string

// The outcomes of an action. Only one that is done has changed anything.
const (
	OutcomeDone   ActionOutcome = "done"    // it took place
	OutcomeDryRun ActionOutcome = "dry_run" // it would have, had its actor been allowed to act
	OutcomeFailed ActionOutcome = "failed"  // it was tried, and Detail says why it failed
)

// Action is something that was done to a GPU, a node or a workload, or that would have been done.
// A node that is emptied or reused has an action of its own, besides those of its GPUs.
type Action struct {
	Envelope
	// Node is the machine's name.
	Node string `json:"node"`
	// GPUID is null for an action on the whole node.
	GPUID *string `json:"gpu_id"`
	// Kind is emptied or reused.
	Kind ActionKind `json:"kind"`
	// Outcome is done, dry_run or failed. Only an action that is done has changed anything.
	Outcome ActionOutcome `json:"outcome"`
	// Actor names who acted, such as planner.
	Actor string `json:"actor"`
	// Workload is the job that the action concerns, if there is one.
	Workload *string `json:"workload"`
	// Reason says in words why it was done.
	Reason string `json:"reason"`
	// Detail says in words what happened, such as why it failed.
	Detail *string `json:"detail"`
}

func (a *Action) route() (Type, string) { return TypeAction, a.Node }
