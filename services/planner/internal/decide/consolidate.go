package decide

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/gpuyard/gpuyard/libs/events"
)

const (
	// minWindowsToGather is how much history a workload needs before it is moved to free its GPU.
	minWindowsToGather = 10
	// consolidatedGainShare is the share of min_gain that a move for load must gain under consolidation. GPUs that
	// were packed on purpose must be relieved sooner.
	consolidatedGainShare = 1.0 / 3
	// gatheringThresholdShare is the share of overload_threshold from which gathering counts overload.
	gatheringThresholdShare = 0.75
	// lastNodePenalty is the overload that a workload will add to be on the first node and not on the last. Without it,
	// work would gather on the quiet nodes that are next to be emptied.
	lastNodePenalty = 0.001
)

// placement is a workload and the GPU that it would go to.
type placement struct {
	workload *workloadState
	to       *gpuState
}

// consolidate empties the GPUs whose work fits elsewhere. It begins with the node that is nearest to being free,
// and work goes only to its own node or to one that ranks before it, so nodes empty one after another.
func (r *roundState) consolidate() {
	for _, node := range slices.Backward(r.nodes) {
		gpus := slices.Clone(node.gpus)
		slices.SortStableFunc(gpus, func(a, b *gpuState) int {
			return cmp.Or(cmp.Compare(a.tenants, b.tenants), cmp.Compare(b.id, a.id))
		})
		for _, g := range gpus {
			if g.held() && g.evictCause == "" {
				g.keptReason = r.empty(g)
			}
		}
	}
}

// empty moves all the workloads off a GPU, or none and says why.
func (r *roundState) empty(from *gpuState) (why string) {
	if why := r.whyNotEmptied(from); why != "" {
		return why
	}
	movers := slices.DeleteFunc(slices.Clone(from.placed), (*workloadState).background)
	if why := r.whyNotGathered(movers); why != "" {
		return why
	}

	pauses := 0.0
	for _, w := range movers {
		pauses += r.pauseCost(w)
	}
	if pauses > r.MinGain {
		return whyLongPause
	}

	// The busiest is the hardest to place, so it chooses first.
	slices.SortStableFunc(movers, func(a, b *workloadState) int { return cmp.Compare(b.mean, a.mean) })
	if r.gather(from, movers) || r.relocate(from, movers) {
		return ""
	}
	return whyNoPlace
}

// whyNotEmptied says why a GPU is not to be emptied now, whatever its workloads are, or returns "".
func (r *roundState) whyNotEmptied(g *gpuState) string {
	switch {
	case g.stale:
		return whyStale
	case math.IsNaN(g.load()) || g.total == 0:
		return whyUnmeasured
	case g.pending > 0:
		return whyInMove
	case g.otherUse:
		return whyOtherUse
	case !r.underused(g):
		return whyWellUsed
	case g.tenants > r.MaxPendingMigrations:
		return whyTooMany
	case g.tenants > r.movesLeft-r.MaxFleetMigrations/4: // A quarter is left for moves that cannot wait.
		return whyFleetLimit
	}
	return r.whyUnavailable(g)
}

// whyNotGathered notes why each of a GPU's workloads must stay. If one must, it returns the reason for the others.
func (r *roundState) whyNotGathered(movers []*workloadState) (why string) {
	for _, w := range movers {
		own := cmp.Or(r.whyHeld(w), r.whyUnknown(w, minWindowsToGather))
		if own == "" && w.failedMoves > 0 {
			own = whyFailed
		}
		if own != "" {
			w.stayReason = own
			why = whyNeighbourStays
		}
	}
	return why
}

// gather moves a GPU's workloads to GPUs that are in use. The overload that this adds, less the GPU's own, must be
// within max_added_overload.
func (r *roundState) gather(from *gpuState, movers []*workloadState) bool {
	added := -r.crowding(from.demand, from.tenants)
	placements := r.placeAll(movers, func(w *workloadState) *gpuState {
		to := r.gatheringTarget(w, r.MaxAddedOverload-added)
		if to != nil {
			added += r.crowdingAdded(w, to)
		}
		return to
	})
	if placements == nil {
		return false
	}

	reason := fmt.Sprintf("%s is expected at %.0f%%, and its work fits on GPUs that are in use. "+
		"Emptying it should add %.2f%% of a GPU to their load above %.0f%%",
		from.id, 100*from.demand.mean, 100*max(added, 0), 100*gatheringThresholdShare*r.OverloadThreshold)
	r.chooseTogether(placements, events.CauseConsolidation, reason)
	return true
}

// gatheringTarget finds the GPU in use to which a workload adds the least overload, and at most limit.
func (r *roundState) gatheringTarget(w *workloadState, limit float64) (best *gpuState) {
	leastHarm := math.Inf(1)
	for to := range r.targets(w) {
		if !to.held() || to.host.rank > w.on.host.rank || !r.accepts(to, w) || r.hasNewcomer(to) {
			continue
		}

		added := r.crowdingAdded(w, to)
		harm := added + lastNodePenalty*float64(to.host.rank)/float64(len(r.nodes))
		if added <= limit && harm < leastHarm {
			best = to
			leastHarm = harm
		}
	}
	return best
}

// hasNewcomer reports whether a GPU has a workload whose load is not yet known, such as a job that is still loading.
func (r *roundState) hasNewcomer(g *gpuState) bool {
	return slices.ContainsFunc(g.placed, func(w *workloadState) bool {
		return !w.background() && r.whyUnknown(w, minWindowsToGather) != ""
	})
}

// crowding is overload as gathering judges it: from a lower threshold, so that a small rise in demand does not undo a move.
func (r *roundState) crowding(d demand, tenants int) float64 {
	if tenants <= 1 {
		return 0
	}
	return d.overload(gatheringThresholdShare * r.OverloadThreshold)
}

// crowdingAdded is overloadAdded as gathering judges it.
func (r *roundState) crowdingAdded(w *workloadState, to *gpuState) float64 {
	return r.crowding(to.demand.plus(w.demand), to.tenants+1) - r.crowding(to.demand, to.tenants)
}

// relocate moves a GPU's workloads together to an empty GPU of a node that stays in use. That saves no GPU, so it
// is done only if the same can be done for all the GPUs that hold their node.
func (r *roundState) relocate(from *gpuState, movers []*workloadState) bool {
	node := from.host
	pool := r.pools[from.kind]
	if node.kept || node.busy > 0 || pool == nil {
		return false
	}
	if len(pool.empty) < node.held || pool.empty[node.held-1].host.rank >= node.rank {
		return false
	}

	i := slices.IndexFunc(r.shortlist(pool.empty), func(to *gpuState) bool {
		return to.host.rank < node.rank && !to.held() && r.accepts(to, movers[0])
	})
	if i < 0 {
		return false
	}

	to := pool.empty[i]
	placements := r.placeAll(movers, func(w *workloadState) *gpuState {
		if !r.accepts(to, w) {
			return nil
		}
		return to
	})
	if placements == nil {
		return false
	}

	reason := fmt.Sprintf("node %s can be freed: its work fits on empty GPUs of nodes that stay in use, such as %s",
		node.name, to.id)
	r.chooseTogether(placements, events.CauseConsolidation, reason)
	return true
}

// placeAll asks for each workload's target, with those before it counted on theirs. It returns nil if one has
// none, and leaves the round as it was.
func (r *roundState) placeAll(movers []*workloadState, target func(*workloadState) *gpuState) (placements []placement) {
	for _, w := range movers {
		to := target(w)
		if to == nil {
			return nil
		}
		placements = append(placements, placement{workload: w, to: to})

		before := *to
		defer func() { *to = before }()
		to.receive(w, w.bytesNeeded())
		to.grantable -= w.bytesNeeded()
		to.pending++
	}
	return placements
}
