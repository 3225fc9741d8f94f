package decide

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/gpuyard/gpuyard/libs/events"
)

const (
	// minWindows is how much history a workload needs before it is moved for load.
	minWindows = 5
	// minOverloadedWindows is how often within the horizon a GPU must be overloaded. Anything less is a spike.
	minOverloadedWindows = 3
)

// candidate is a move that would pay. The zero value stands for none.
type candidate struct {
	workload *workloadState
	to       *gpuState
	netGain  float64 // the gain less the cost
}

// balanceByPayoff finds the best move off each overloaded GPU, and makes those that pay best first.
func (r *roundState) balanceByPayoff() {
	var candidates []candidate
	var unrelieved []*gpuState
	for i := range r.gpus {
		g := &r.gpus[i]
		if c := r.bestMoveOff(g); c.workload != nil {
			candidates = append(candidates, c)
		} else if g.stayReason == "" {
			unrelieved = append(unrelieved, g)
		}
	}
	slices.SortStableFunc(candidates, func(a, b candidate) int { return cmp.Compare(b.netGain, a.netGain) })

	for _, ranked := range candidates {
		if r.movesLeft <= 0 {
			return
		}
		// An earlier move may have taken its target, so look again.
		if c := r.bestMoveOff(ranked.workload.on); c.workload != nil {
			r.choose(c.workload, c.to, events.CauseLoad, r.payoffReason(c))
		}
	}

	if r.AllowSwaps {
		r.balanceBySwaps(unrelieved)
	}
}

// bestMoveOff returns the move off a GPU that pays best, and notes why the GPU or its workloads have none.
func (r *roundState) bestMoveOff(g *gpuState) candidate {
	if g.evictCause != "" || g.stayReason == whyOther {
		return candidate{}
	}
	g.stayReason = cmp.Or(r.whyNoReliefNeeded(g), r.whyUnavailable(g))
	if g.stayReason != "" {
		return candidate{}
	}

	var best candidate
	for _, w := range g.placed {
		c, why := r.bestMoveOf(w)
		w.stayReason = cmp.Or(w.stayReason, why)
		if c.netGain > best.netGain {
			best = c
		}
	}
	return best
}

// whyNoReliefNeeded says why no load should move off a GPU, or returns "".
func (r *roundState) whyNoReliefNeeded(g *gpuState) string {
	switch {
	case g.stale:
		return whyStale
	case math.IsNaN(g.load()):
		return whyUnmeasured
	case max(r.overload(g.measured, g.measuredTenants), r.overload(g.demand, g.tenants)) <= r.minGain():
		return whyNotOverloaded
	case r.overload(g.demand, g.tenants) <= r.minGain():
		return whyRelieved
	case r.EnablePredictiveMigration && r.overloadedWindows(g) < min(minOverloadedWindows, r.HorizonWindows):
		return whySpike
	}
	return ""
}

// overloadedWindows counts the GPU's recent windows above the threshold.
func (r *roundState) overloadedWindows(g *gpuState) int {
	count := 0
	for _, window := range g.loads {
		if window.load > r.OverloadThreshold {
			count++
		}
	}
	return count
}

// bestMoveOf finds a workload's best target, or says why it has none.
func (r *roundState) bestMoveOf(w *workloadState) (best candidate, why string) {
	if why := cmp.Or(r.whyHeld(w), r.whyUnknown(w, minWindows)); why != "" {
		return candidate{}, why
	}

	// An estimate from a short history is less certain, so it must show a larger gain.
	minGain := r.minGain() / math.Sqrt(w.certainty)
	removed := r.overloadRemoved(w)
	if removed <= minGain {
		return candidate{}, whyNoRelief
	}

	// If no target passes, the reason is the last check that any target reached.
	why = whyNoTarget
	cost := r.pauseCost(w)
	for to := range r.targets(w) {
		if !r.accepts(to, w) {
			continue
		}
		if !r.imbalanced(w.on, to) {
			if why == whyNoTarget {
				why = whyBalanced
			}
			continue
		}

		why = whyNoGain
		if netGain := removed - r.overloadAdded(w, to) - cost - r.openingCost(to); netGain > max(minGain, best.netGain) {
			best = candidate{workload: w, to: to, netGain: netGain}
		}
	}

	if best.workload != nil {
		return best, ""
	}
	return candidate{}, why
}

// minGain is the least that a move for load must gain.
func (r *roundState) minGain() float64 {
	if r.Consolidate {
		return r.MinGain * consolidatedGainShare
	}
	return r.MinGain
}

// imbalanced reports whether a target is enough less loaded than a source.
func (r *roundState) imbalanced(from, to *gpuState) bool {
	return from.demand.mean-to.demand.mean >= r.MinImbalanceThreshold
}

// overload is the expected overload of a GPU on which so many workloads make this demand. Under consolidation a
// workload that is alone has none: it could get no more anywhere, so company has a price and a GPU of its own a gain.
func (r *roundState) overload(d demand, tenants int) float64 {
	if r.Consolidate && tenants <= 1 {
		return 0
	}
	return d.overload(r.OverloadThreshold)
}

// overloadRemoved is how much the expected overload of a workload's GPU would fall without it.
func (r *roundState) overloadRemoved(w *workloadState) float64 {
	g := w.on
	return r.overload(g.demand, g.tenants) - r.overload(g.demand.minus(w.demand), g.tenants-1)
}

// overloadAdded is how much the expected overload of a target would rise with the workload.
func (r *roundState) overloadAdded(w *workloadState, to *gpuState) float64 {
	return r.overload(to.demand.plus(w.demand), to.tenants+1) - r.overload(to.demand, to.tenants)
}

// pauseCost is the work that a workload loses while it moves, spread over the horizon.
func (r *roundState) pauseCost(w *workloadState) float64 {
	horizonSeconds := w.on.window.Seconds() * float64(r.HorizonWindows)
	return w.mean * r.PauseSeconds(w.bytes) / horizonSeconds
}

func (r *roundState) payoffReason(c candidate) string {
	from := c.workload.on
	cost := r.pauseCost(c.workload)

	return fmt.Sprintf(
		"%s is expected at %.0f%% and was above %.0f%% in %d of its last %d windows; %s is expected at %.0f%%. "+
			"Moving this workload (%.0f%%) should cut overload by %.1f%% of a GPU, and its pause costs %.1f%% over %d windows",
		from.id, 100*from.demand.mean, 100*r.OverloadThreshold, r.overloadedWindows(from), len(from.loads),
		c.to.id, 100*c.to.demand.mean,
		100*c.workload.mean, 100*(c.netGain+cost+r.openingCost(c.to)), 100*cost, r.HorizonWindows)
}
