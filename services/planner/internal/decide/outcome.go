package decide

import (
	"math"
	"time"
)

// Observed is how a move's GPUs and its workload fared over a stretch of windows. Unknown values are nil.
type Observed struct {
	Overload *float64 `json:"overload"` // the two GPUs' means, added up
	Workload *float64 `json:"workload"` // its mean load
}

// Before returns what the last horizon looked like for a move that is about to be proposed.
func (f *Fleet) Before(m Move) Observed { return f.observe(m.Workload, m.From, m.To, time.Time{}) }

// After returns what the horizon after a move looked like. It reports false until the target has been
// measured for that long, or twice that long has passed.
func (f *Fleet) After(p Past, now time.Time) (Observed, bool) {
	horizon := f.window * time.Duration(f.settings.HorizonWindows)
	due := p.Ended.Add(horizon)
	to := f.byID[p.To]
	if f.window == 0 || (to == nil || to.end.Before(due)) && now.Before(due.Add(horizon+StaleAfter(f.window))) {
		return Observed{}, false
	}
	return f.observe(p.Workload, p.To, p.From, p.Ended), true
}

// observe looks at the whole windows since a time, on the workload's GPU and on the other one.
func (f *Fleet) observe(workload, onID, otherID string, since time.Time) (o Observed) {
	on, other := f.byID[onID], f.byID[otherID]
	if on == nil || other == nil {
		return o
	}
	here, windows := f.meanOverload(on, since)
	if there, _ := f.meanOverload(other, since); !math.IsNaN(here + there) {
		o.Overload = new(here + there)
	}
	for _, t := range on.tenants {
		if t.name == workload {
			o.Workload = t.history.meanOfLast(windows)
		}
	}
	return o
}

// meanOverload leaves out what one workload uses by itself: a job that gets a GPU of its own and fills it has
// gained. It is NaN if no window was measured.
func (f *Fleet) meanOverload(g *gpu, since time.Time) (mean float64, windows int) {
	sum := 0.0
	for _, r := range g.loads {
		if !time.UnixMicro(r.endUS).Add(-g.window).Before(since) && !math.IsNaN(r.load) {
			sum += max(r.load-max(f.settings.OverloadThreshold, r.busiest), 0)
			windows++
		}
	}
	return sum / float64(windows), windows
}

func (h history) meanOfLast(windows int) *float64 {
	sum, n := 0.0, 0.0
	for _, p := range h[max(len(h)-windows, 0):] {
		if load := float64(p.load); !math.IsNaN(load) {
			sum, n = sum+load, n+1
		}
	}
	if n == 0 {
		return nil
	}
	return new(sum / n)
}
