package decide

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/gpuyard/gpuyard/libs/events"
)

const (
	// swapGainFactor is how many times min_gain a swap must gain.
	swapGainFactor = 1.5
	// maxSwapSources is how many of the most overloaded GPUs a round seeks a swap for.
	maxSwapSources = 256
)

// swap is an exchange of two workloads that would pay. The zero value stands for none.
type swap struct {
	out     *workloadState // leaves the overloaded GPU
	in      *workloadState // takes its place
	gain    float64        // the fall in overload on both GPUs
	netGain float64        // the gain less both pauses
}

// balanceBySwaps exchanges workloads for the overloaded GPUs that no single move relieves, the most overloaded first.
func (r *roundState) balanceBySwaps(sources []*gpuState) {
	if r.movesLeft < 2 {
		return
	}
	slices.SortStableFunc(sources, func(a, b *gpuState) int { return cmp.Compare(b.demand.mean, a.demand.mean) })

	for _, g := range sources[:min(len(sources), maxSwapSources)] {
		if r.movesLeft < 2 || g.stayReason != "" || !r.canSwapOn(g) {
			continue
		}
		if s := r.bestSwapOff(g); s.out != nil {
			r.chooseSwap(s)
		}
	}
}

// canSwapOn reports whether a GPU may both give and take a workload now.
func (r *roundState) canSwapOn(g *gpuState) bool {
	return !g.closed && g.pending+2 <= r.MaxPendingMigrations && r.whyUnavailable(g) == ""
}

// canSwap reports whether a workload may be one half of a swap. One whose move has lately failed would
// likely leave the swap half made.
func (r *roundState) canSwap(w *workloadState) bool {
	return r.whyHeld(w) == "" && r.whyUnknown(w, minWindows) == "" && w.failedMoves == 0
}

// bestSwapOff returns the swap that relieves a GPU best. It tries only the workloads that no less loaded GPU has
// the room for, and only the targets that lack it.
func (r *roundState) bestSwapOff(from *gpuState) (best swap) {
	for _, out := range from.placed {
		if !r.canSwap(out) || out.stayReason == whyNoGain {
			continue
		}
		for to := range r.targets(out) {
			if !r.canSwapOn(to) || r.leavesHeadroom(to, out) || !r.imbalanced(from, to) {
				continue
			}
			for _, in := range to.placed {
				if s := r.weighSwap(out, in); s.netGain > best.netGain {
					best = s
				}
			}
		}
	}
	return best
}

// weighSwap returns the swap of two workloads if it is safe and pays.
func (r *roundState) weighSwap(out, in *workloadState) swap {
	// A job under `run` has an executor, and another workload may have none.
	sameExecutor := (out.grant == nil) == (in.grant == nil)
	if !sameExecutor || !r.canSwap(in) || !r.acceptsInPlaceOf(in, out) || !r.acceptsInPlaceOf(out, in) {
		return swap{}
	}

	gain := r.overloadSpared(out, in) + r.overloadSpared(in, out)
	netGain := gain - r.pauseCost(out) - r.pauseCost(in)
	if netGain <= swapGainFactor*r.minGain()/math.Sqrt(min(out.certainty, in.certainty)) {
		return swap{}
	}
	return swap{out: out, in: in, gain: gain, netGain: netGain}
}

// overloadSpared is how much the expected overload of a workload's GPU would fall with another in its place.
func (r *roundState) overloadSpared(leaving, coming *workloadState) float64 {
	g := leaving.on
	after := g.demand.minus(leaving.demand).plus(coming.demand)
	return r.overload(g.demand, g.tenants) - r.overload(after, g.tenants)
}

// acceptsInPlaceOf is accepts for one half of a swap. The GPU must hold both workloads, since either half may come
// first or fail. Once the other has left, it must have its headroom, or be no fuller than before.
func (r *roundState) acceptsInPlaceOf(leaving, coming *workloadState) bool {
	g := leaving.on
	growth := coming.peakBytes - leaving.peakBytes
	if growth > 0 && !r.withinHeadroom(g, growth) {
		return false
	}
	return r.canHold(g, coming) && r.lasts(g, coming)
}

func (r *roundState) chooseSwap(s swap) {
	from := s.out.on
	to := s.in.on
	reason := fmt.Sprintf(
		"%s is expected at %.0f%%, and %s at %.0f%% has too little memory for a single move. "+
			"Swapping %s (%.0f%%) and %s (%.0f%%) should cut overload by %.1f%% of a GPU, and the pauses cost %.1f%% over %d windows",
		from.id, 100*from.demand.mean, to.id, 100*to.demand.mean,
		s.out.name, 100*s.out.mean, s.in.name, 100*s.in.mean, 100*s.gain, 100*(s.gain-s.netGain), r.HorizonWindows)

	halves := r.chooseTogether([]placement{{workload: s.out, to: to}, {workload: s.in, to: from}}, events.CauseLoad, reason)

	// Each half is later measured on both GPUs, and so shows the gain of the whole swap.
	for i := range halves {
		halves[i].Gain = new(s.gain)
	}
}
