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
	for i := range r.gpus {
		if c := r.bestMoveOff(&r.gpus[i]); c.workload != nil {
			candidates = append(candidates, c)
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
	case max(g.measured.overload(r.OverloadThreshold), g.demand.overload(r.OverloadThreshold)) <= r.MinGain:
		return whyNotOverloaded
	case g.demand.overload(r.OverloadThreshold) <= r.MinGain:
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
	if why := r.whyHeld(w); why != "" {
		return candidate{}, why
	}
	if math.IsNaN(w.load) {
		return candidate{}, whyUnmeasured
	}
	if w.windows < min(minWindows, r.HistoryWindowSize) {
		return candidate{}, whyShortHistory
	}

	// An estimate from a short history is less certain, so it must show a larger gain.
	minGain := r.MinGain / math.Sqrt(w.certainty)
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
		if w.on.demand.mean-to.demand.mean < r.MinImbalanceThreshold {
			if why == whyNoTarget {
				why = whyBalanced
			}
			continue
		}

		why = whyNoGain
		if netGain := removed - r.overloadAdded(w, to) - cost; netGain > max(minGain, best.netGain) {
			best = candidate{workload: w, to: to, netGain: netGain}
		}
	}

	if best.workload != nil {
		return best, ""
	}
	return candidate{}, why
}

// overloadRemoved is how much the expected overload of a workload's GPU would fall without it.
func (r *roundState) overloadRemoved(w *workloadState) float64 {
	with := w.on.demand
	without := with.minus(w.demand)
	return with.overload(r.OverloadThreshold) - without.overload(r.OverloadThreshold)
}

// overloadAdded is how much the expected overload of a target would rise with the workload.
func (r *roundState) overloadAdded(w *workloadState, to *gpuState) float64 {
	without := to.demand
	with := without.plus(w.demand)
	return with.overload(r.OverloadThreshold) - without.overload(r.OverloadThreshold)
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
		100*c.workload.mean, 100*(c.netGain+cost), 100*cost, r.HorizonWindows)
}
