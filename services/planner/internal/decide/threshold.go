package decide

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/gpuyard/gpuyard/libs/events"
)

// latestWeightedLoad is the GPU's weighted load in its latest window.
func (r *roundState) latestWeightedLoad(g *gpuState) float64 {
	return r.weightedLoad(g.load(), g.used, g.total)
}

// balanceByThreshold moves the busiest workload of each overloaded GPU to the least loaded of the underused ones.
func (r *roundState) balanceByThreshold() {
	var sources []*gpuState
	for i := range r.gpus {
		g := &r.gpus[i]
		if g.evictCause != "" || g.stayReason != "" {
			continue
		}
		g.stayReason = cmp.Or(r.whyNotAboveThreshold(g), r.whyUnavailable(g))
		if g.stayReason == "" {
			sources = append(sources, g)
		}
	}

	slices.SortStableFunc(sources, func(a, b *gpuState) int {
		return cmp.Compare(r.latestWeightedLoad(b), r.latestWeightedLoad(a))
	})
	for _, g := range sources {
		if r.movesLeft > 0 && r.whyUnavailable(g) == "" {
			r.moveBusiest(g)
		}
	}
}

// whyNotAboveThreshold says why a GPU does not count as overloaded, or returns "".
func (r *roundState) whyNotAboveThreshold(g *gpuState) string {
	switch {
	case math.IsNaN(g.load()) || g.total == 0:
		return whyUnmeasured
	case r.latestWeightedLoad(g) <= r.OverloadThreshold:
		return whyNotOverloaded
	}
	return ""
}

// moveBusiest moves the busiest of a GPU's workloads that may move and has a target.
func (r *roundState) moveBusiest(from *gpuState) {
	// cmp.Compare takes NaN as the least value, so unknown loads go last.
	slices.SortStableFunc(from.placed, func(a, b *workloadState) int { return cmp.Compare(b.load, a.load) })

	for _, w := range from.placed {
		w.stayReason = r.whyHeld(w)
		if w.stayReason != "" {
			continue
		}
		to, why := r.underusedTarget(w)
		w.stayReason = why
		if to == nil {
			continue
		}

		reason := fmt.Sprintf("the weighted load of %s is %.0f%%, above %.0f%%, and that of %s is %.0f%%, below %.0f%%",
			from.id, 100*r.latestWeightedLoad(from), 100*r.OverloadThreshold,
			to.id, 100*r.latestWeightedLoad(to), 100*r.UnderutilizationThreshold)
		r.choose(w, to, events.CauseLoad, reason)
		return
	}
}

// underusedTarget finds the least loaded of the underused GPUs that accept a workload. If best is nil, why says why.
func (r *roundState) underusedTarget(w *workloadState) (best *gpuState, why string) {
	if math.IsNaN(w.load) {
		return nil, whyUnmeasured
	}

	why = whyNoTarget
	lowest := r.UnderutilizationThreshold
	for to := range r.targets(w) {
		// The latest window of a GPU does not show a workload that is on its way there.
		if to.incoming || !r.accepts(to, w) {
			continue
		}

		why = whyBalanced
		load := r.latestWeightedLoad(to)
		if load < lowest && r.latestWeightedLoad(w.on)-load >= r.MinImbalanceThreshold {
			best = to
			lowest = load
		}
	}
	return best, why
}
