package decide

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/gpuyard/gpuyard/libs/events"
)

// warningWindows is how many windows before memory runs out a move is made, besides the time that it takes.
const warningWindows = 10

// evacuate empties the faulty GPUs and then the drained ones, largest workload first.
// The source's cooldown does not delay it, and every other limit holds.
func (b *board) evacuate() {
	for _, cause := range []events.MigrationCause{events.CauseFault, events.CauseDrain} {
		for i := range b.slots {
			if s := &b.slots[i]; s.evict == cause {
				slices.SortStableFunc(s.jobs, func(x, y *job) int { return cmp.Compare(y.need(), x.need()) })
				for _, j := range s.jobs {
					j.why = b.rehouse(j)
				}
			}
		}
	}
}

// rehouse moves a job to the GPU where it does least harm, or says why it cannot.
func (b *board) rehouse(j *job) string {
	switch {
	case j.pinned != "":
		return j.pinned
	case b.backingOff(j):
		return whyResting
	case j.on.pending >= b.MaxPendingMigrations:
		return whyPending
	case b.budget <= 0:
		return whyFleetLimit
	}
	var best *slot
	least := math.Inf(1)
	for to := range b.targets(j) {
		if !b.accepts(to, j) {
			continue
		}
		if harm := b.burden(j, to) + b.pressure(to.demand.mean, to.committed+j.need(), to.total); harm < least {
			best, least = to, harm
		}
	}
	if best == nil {
		return whyNoTarget
	}
	b.choose(j, best, j.on.evict, fmt.Sprintf("%s %s, and %s has room", j.on.id, j.on.evictWhy, best.id))
	return ""
}

// warning is how many seconds before its GPU is full the job should start to move.
func (b *board) warning(j *job) float64 {
	return warningWindows*j.on.window.Seconds() + b.PauseSeconds(j.bytes)
}

// secondsLeft is how long a GPU's memory would last with the job added.
func (b *board) secondsLeft(to *slot, j *job) float64 {
	return lasts(to.total-max(to.used, to.peaks)-j.bytes, to.growth+j.growth)
}

func lasts(free int64, growth float64) float64 {
	if growth < 1 {
		return math.Inf(1)
	}
	return float64(max(free, 0)) / growth
}

// relieveMemory moves one workload off each GPU that steady growth will soon fill.
func (b *board) relieveMemory() {
	if !b.EnablePredictiveMigration {
		return
	}
	for i := range b.slots {
		if s := &b.slots[i]; b.budget > 0 && s.growth > 0 && s.total > 0 && s.evict == "" && s.pending == 0 && b.busy(s) == "" {
			b.buyTime(s)
		}
	}
}

// buyTime makes the move after which both GPUs last longest: of the workload that grows, or of a neighbour.
func (b *board) buyTime(s *slot) {
	left := lasts(s.total-s.used, s.growth)
	var mover *job
	var target *slot
	longest := 0.0
	for _, j := range s.jobs {
		if j.pinned != "" || j.bytes < b.MinMigrationSize || b.backingOff(j) || left > b.warning(j) {
			continue
		}
		j.why = "its GPU is running out of memory, but no move would buy enough time"
		here := lasts(s.total-s.used+j.bytes, s.growth-j.growth)
		for to := range b.targets(j) {
			if !b.accepts(to, j) || slices.Contains(j.left, to.id) {
				continue
			}
			if both := min(here, b.secondsLeft(to, j)); both > max(longest, 2*left, b.warning(j)) {
				mover, target, longest = j, to, both
			}
		}
	}
	if mover == nil {
		return
	}
	for _, j := range s.jobs {
		j.why = ""
	}
	b.choose(mover, target, events.CauseMemory, fmt.Sprintf(
		"memory on %s grows by %.0f MiB a minute and would be full in %v; this move puts that off",
		s.id, s.growth*60/(1<<20), time.Duration(left)*time.Second))
}
