package decide

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/gpuyard/gpuyard/libs/events"
)

// evacuate empties the faulty GPUs and then the drained ones, largest workload first.
// The source's cooldown does not delay it, and every other limit holds.
func (r *roundState) evacuate() {
	largestFirst := func(a, b *workloadState) int { return cmp.Compare(b.bytesNeeded(), a.bytesNeeded()) }

	for _, cause := range []events.MigrationCause{events.CauseFault, events.CauseDrain} {
		for i := range r.gpus {
			g := &r.gpus[i]
			if g.evictCause != cause {
				continue
			}
			slices.SortStableFunc(g.placed, largestFirst)
			for _, w := range g.placed {
				w.stayReason = r.evacuateWorkload(w)
			}
		}
	}
}

// evacuateWorkload moves a workload to the GPU where it does least harm, or says why it cannot.
func (r *roundState) evacuateWorkload(w *workloadState) (why string) {
	from := w.on
	switch {
	case w.pinReason != "":
		return w.pinReason
	case r.backingOff(w):
		return whyMovedRecently
	case from.pending >= r.MaxPendingMigrations:
		return whyPending
	case r.movesLeft <= 0:
		return whyFleetLimit
	}

	var best *gpuState
	leastHarm := math.Inf(1)
	for to := range r.targets(w) {
		if !r.canHold(to, w) {
			continue
		}
		harm := r.overloadAdded(w, to) + r.weightedLoad(to.demand.mean, to.committed+w.bytesNeeded(), to.total)
		if harm < leastHarm {
			best = to
			leastHarm = harm
		}
	}
	if best == nil {
		return whyNoTarget
	}

	r.choose(w, best, from.evictCause, fmt.Sprintf("%s %s, and %s has room", from.id, from.evictReason, best.id))
	return ""
}
