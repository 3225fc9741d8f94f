package decide

import (
	"cmp"
	"iter"
	"slices"
)

// shortlistSize is how many of the least loaded GPUs, and of those with the most free memory, are tried for a
// workload that could go to any node. It keeps a round linear in the size of the fleet.
const shortlistSize = 16

// targetPool holds the GPUs of one kind that can take a move, in two orders.
type targetPool struct {
	byLoad []*gpuState // least loaded first
	byFree []*gpuState // most free memory first
	// empty holds the GPUs with no work, by the rank of their nodes, if the round consolidates. They are then in no other list.
	empty []*gpuState
}

// weightedLoad combines utilisation and the share of memory in use into one figure.
func (r *roundState) weightedLoad(load float64, bytes, total int64) float64 {
	return r.ComputeWeight*load + r.MemoryWeight*float64(bytes)/float64(total)
}

// rankTargets sorts the GPUs that can take a move into a pool for each kind.
func (r *roundState) rankTargets() map[kind]*targetPool {
	pools := map[kind]*targetPool{}
	for i := range r.gpus {
		g := &r.gpus[i]
		if g.closed || r.whyUnavailable(g) != "" {
			continue
		}
		if pools[g.kind] == nil {
			pools[g.kind] = new(targetPool)
		}
		if pool := pools[g.kind]; r.Consolidate && !g.held() {
			pool.empty = append(pool.empty, g)
		} else {
			pool.byLoad = append(pool.byLoad, g)
		}
	}

	for _, pool := range pools {
		slices.SortStableFunc(pool.empty, func(a, b *gpuState) int { return cmp.Compare(a.host.rank, b.host.rank) })
		pool.byFree = slices.Clone(pool.byLoad)
		slices.SortFunc(pool.byFree, func(a, b *gpuState) int {
			return breakTieByID(a, b, cmp.Compare(b.free(), a.free()))
		})
		slices.SortFunc(pool.byLoad, func(a, b *gpuState) int {
			return breakTieByID(a, b, cmp.Compare(r.rankingLoad(a), r.rankingLoad(b)))
		})
	}
	return pools
}

// breakTieByID compares the ids only on a tie, where cmp.Or would compare them on every call.
func breakTieByID(a, b *gpuState, order int) int {
	if order != 0 {
		return order
	}
	return cmp.Compare(a.id, b.id)
}

// rankingLoad is a GPU's weighted load as the policy judges it: in the latest window, or as its history predicts.
func (r *roundState) rankingLoad(g *gpuState) float64 {
	if r.Policy == Threshold {
		return r.latestWeightedLoad(g)
	}
	return r.weightedLoad(g.demand.mean, g.peaks, g.total)
}

// targets yields the GPUs worth trying for a workload, those of its own node first. A GPU may come more than once.
func (r *roundState) targets(w *workloadState) iter.Seq[*gpuState] {
	return func(yield func(*gpuState) bool) {
		lists := [4][]*gpuState{r.byNode[w.on.node]}

		// A job with a grant restarts on its own node, so it can go to no other.
		if pool := r.pools[w.on.kind]; pool != nil && w.grant == nil {
			lists[1] = r.shortlist(pool.byLoad)
			lists[2] = r.shortlist(pool.byFree)
			lists[3] = r.shortlist(pool.empty)
		}

		for _, list := range lists {
			for _, g := range list {
				if !yield(g) {
					return
				}
			}
		}
	}
}

// shortlist returns the head of a ranking. It grows with each chosen move, whose two GPUs may no longer be available.
func (r *roundState) shortlist(ranked []*gpuState) []*gpuState {
	return ranked[:min(len(ranked), shortlistSize+2*len(r.moves))]
}
