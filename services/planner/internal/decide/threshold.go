package decide

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/gpuyard/gpuyard/libs/events"
)

// latestPressure is the GPU's weighted load in its latest window.
func (b *board) latestPressure(s *slot) float64 { return b.pressure(s.load(), s.used, s.total) }

// balanceByThreshold moves the busiest workload of each overloaded GPU to the least loaded of the underused ones.
func (b *board) balanceByThreshold() {
	var sources []*slot
	for i := range b.slots {
		s := &b.slots[i]
		if s.evict != "" || s.why != "" {
			continue
		}
		if s.why = cmp.Or(b.belowThreshold(s), b.busy(s)); s.why == "" {
			sources = append(sources, s)
		}
	}
	slices.SortStableFunc(sources, func(x, y *slot) int { return cmp.Compare(b.latestPressure(y), b.latestPressure(x)) })
	for _, s := range sources {
		if b.budget > 0 && b.busy(s) == "" {
			b.shedBusiest(s)
		}
	}
}

func (b *board) belowThreshold(s *slot) string {
	switch {
	case math.IsNaN(s.load()) || s.total == 0:
		return whyUnmeasured
	case b.latestPressure(s) <= b.OverloadThreshold:
		return whyCalm
	}
	return ""
}

func (b *board) shedBusiest(s *slot) {
	slices.SortStableFunc(s.jobs, func(x, y *job) int { return cmp.Compare(y.load, x.load) }) // unknown loads go last
	for _, j := range s.jobs {
		if j.why = b.held(j); j.why != "" {
			continue
		}
		var to *slot
		if to, j.why = b.underused(j); to != nil {
			b.choose(j, to, events.CauseLoad, fmt.Sprintf(
				"the weighted load of %s is %.0f%%, above %.0f%%, and that of %s is %.0f%%, below %.0f%%",
				s.id, 100*b.latestPressure(s), 100*b.OverloadThreshold, to.id, 100*b.latestPressure(to), 100*b.UnderutilizationThreshold))
			return
		}
	}
}

func (b *board) underused(j *job) (best *slot, why string) {
	if math.IsNaN(j.load) {
		return nil, whyUnmeasured
	}
	why = whyNoTarget
	least := b.UnderutilizationThreshold
	for to := range b.targets(j) {
		if to.incoming || !b.welcomes(to, j) { // its latest window does not show what is on its way
			continue
		}
		why = whyBalanced
		if p := b.latestPressure(to); p < least && b.latestPressure(j.on)-p >= b.MinImbalanceThreshold {
			best, least = to, p
		}
	}
	return best, why
}
