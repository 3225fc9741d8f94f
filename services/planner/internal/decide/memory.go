package decide

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/gpuyard/gpuyard/libs/events"
)

// leadWindows is how many windows before memory runs out a move is made, besides the time that the move takes.
const leadWindows = 10

// relieveMemory moves one workload off each GPU that steady growth will soon fill.
func (r *roundState) relieveMemory() {
	if !r.EnablePredictiveMigration {
		return
	}

	for i := range r.gpus {
		g := &r.gpus[i]
		filling := g.growth > 0 && g.total > 0
		undisturbed := g.evictCause == "" && g.pending == 0
		if r.movesLeft > 0 && filling && undisturbed && r.whyUnavailable(g) == "" {
			r.relieveMemoryOf(g)
		}
	}
}

// relieveMemoryOf makes the move after which both GPUs last longest. That may be a move of the workload that grows,
// or of another one on its GPU.
func (r *roundState) relieveMemoryOf(from *gpuState) {
	secondsLeft := secondsUntilFull(from.total-from.used, from.growth)

	var mover *workloadState
	var target *gpuState
	longest := 0.0
	for _, w := range from.placed {
		if w.pinReason != "" || w.bytes < r.MinMigrationSize || r.backingOff(w) || secondsLeft > r.leadSeconds(w) {
			continue
		}

		w.stayReason = whyNoTimeGained
		sourceLasts := secondsUntilFull(from.total-from.used+w.bytes, from.growth-w.growth)
		for to := range r.targets(w) {
			if !r.canHold(to, w) || slices.Contains(w.leftGPUs, to.id) {
				continue
			}

			// The move must at least double the time that is left, and must not make another one due at once.
			bothLast := min(sourceLasts, secondsUntilFullWith(to, w))
			if bothLast > max(longest, 2*secondsLeft, r.leadSeconds(w)) {
				mover = w
				target = to
				longest = bothLast
			}
		}
	}
	if mover == nil {
		return
	}

	for _, w := range from.placed {
		w.stayReason = ""
	}
	reason := fmt.Sprintf("memory on %s grows by %.0f MiB a minute and would be full in %v; this move puts that off",
		from.id, from.growth*60/mib, time.Duration(secondsLeft)*time.Second)
	r.choose(mover, target, events.CauseMemory, reason)
}

// leadSeconds is how long before its GPU is full a workload should start to move.
func (r *roundState) leadSeconds(w *workloadState) float64 {
	return leadWindows*w.on.window.Seconds() + r.PauseSeconds(w.bytes)
}

// secondsUntilFullWith is how long a GPU's memory would last with the workload added.
func secondsUntilFullWith(to *gpuState, w *workloadState) float64 {
	return secondsUntilFull(to.total-max(to.used, to.peaks)-w.bytes, to.growth+w.growth)
}

// secondsUntilFull is infinite if memory grows by less than a byte a second.
func secondsUntilFull(freeBytes int64, growth float64) float64 {
	if growth < 1 {
		return math.Inf(1)
	}
	return float64(max(freeBytes, 0)) / growth
}

// relievePeaks moves one workload off each GPU whose workloads no longer fit it at their peaks. Consolidation has
// packed them by the peaks that were known then.
func (r *roundState) relievePeaks() {
	for i := range r.gpus {
		g := &r.gpus[i]
		overcommitted := g.total > 0 && g.peaks > g.total && g.tenants > 1
		undisturbed := g.evictCause == "" && g.pending == 0
		if r.movesLeft > 0 && overcommitted && undisturbed && r.whyUnavailable(g) == "" {
			r.relievePeaksOf(g)
		}
	}
}

// relievePeaksOf makes the least harmful move after which the peaks fit again.
func (r *roundState) relievePeaksOf(from *gpuState) {
	var best placement
	leastHarm := math.Inf(1)
	for _, w := range from.placed {
		if w.pinReason != "" || w.bytes < r.MinMigrationSize || r.backingOff(w) || from.peaks-w.peakBytes > from.total {
			continue
		}
		for to := range r.targets(w) {
			if !r.accepts(to, w) {
				continue
			}
			harm := r.overloadAdded(w, to) - r.overloadRemoved(w) + r.pauseCost(w) + r.openingCost(to)
			if harm < leastHarm {
				best = placement{workload: w, to: to}
				leastHarm = harm
			}
		}
	}
	if best.workload == nil {
		return
	}

	reason := fmt.Sprintf("at their peaks the workloads of %s need %d MiB, and it has %d MiB",
		from.id, from.peaks/mib, from.total/mib)
	r.choose(best.workload, best.to, events.CauseMemory, reason)
}
