package live

import (
	"cmp"

	"github.com/gpuyard/gpuyard/internal/fleet"
	"github.com/gpuyard/gpuyard/internal/optional"
	"github.com/gpuyard/gpuyard/libs/events"
)

// maxQuarantines bounds those that are remembered.
const maxQuarantines = 2 * fleet.MaxNodes

// place is a GPU, or a whole node if gpuID is empty.
type place struct {
	node  string
	gpuID string
}

// quarantines holds the action that quarantined each place, until another lifts that. A dry run quarantines nothing.
type quarantines map[place]*events.Action

// apply takes in an action. Actions share one stream, so the last to arrive is the latest.
func (q quarantines) apply(action *events.Action) {
	if action.Outcome != events.OutcomeDone || action.Imported {
		return
	}

	at := place{node: action.Node, gpuID: optional.OrZero(action.GPUID)}
	switch {
	case action.Kind == events.ActionLifted:
		delete(q, at)
	case action.Kind == events.ActionQuarantined && (len(q) < maxQuarantines || q[at] != nil):
		q[at] = action
	}
}

// mark gives a GPU the quarantine of its node, its own, or that of the GPU that it is a slice of.
func (q quarantines) mark(gpu *GPU) {
	gpu.Quarantine = cmp.Or(
		q[place{node: gpu.Node}],
		q[place{node: gpu.Node, gpuID: gpu.ID}],
		q[place{node: gpu.Node, gpuID: gpu.Parent}],
	)
	if gpu.Quarantine == nil {
		return
	}

	gpu.WhyClosed = cmp.Or(gpu.WhyClosed, "quarantined by "+gpu.Quarantine.Actor)
	if gpu.State.IsFree() || gpu.State == Closed {
		gpu.State = Quarantined
	}
}
