package decide

import (
	"math"
	"time"
)

// Observed is what was measured of a move's GPUs and its workload over some windows. Unknown values are nil.
// It is stored with the move, so keep its JSON keys.
type Observed struct {
	Overload *float64 `json:"overload"` // the sum of the two GPUs' mean overloads
	Workload *float64 `json:"workload"` // the workload's mean load
}

// Before returns what was measured over the last horizon, for a move that is about to be proposed.
func (f *Fleet) Before(move Move) Observed {
	return f.observedSince(move.Workload, move.From, move.To, time.Time{})
}

// After returns what was measured over the horizon after a move. It reports false until the target has been
// measured for that long, or twice that long has passed.
func (f *Fleet) After(move Past, now time.Time) (Observed, bool) {
	if f.window == 0 {
		return Observed{}, false
	}

	horizon := f.window * time.Duration(f.settings.HorizonWindows)
	due := move.Ended.Add(horizon)
	giveUp := due.Add(horizon + StaleAfter(f.window))
	to := f.byID[move.To]
	incomplete := to == nil || to.windowEnd.Before(due)
	if incomplete && now.Before(giveUp) {
		return Observed{}, false
	}

	return f.observedSince(move.Workload, move.To, move.From, move.Ended), true
}

// observedSince sums up the whole windows since a time, on the workload's GPU and on the move's other GPU.
func (f *Fleet) observedSince(name, gpuID, otherID string, since time.Time) Observed {
	own := f.byID[gpuID]
	other := f.byID[otherID]
	if own == nil || other == nil {
		return Observed{}
	}

	var observed Observed
	ownOverload, windows := f.meanOverload(own, since)
	otherOverload, _ := f.meanOverload(other, since)
	if sum := ownOverload + otherOverload; !math.IsNaN(sum) {
		observed.Overload = &sum
	}

	for _, w := range own.workloads {
		if w.name == name {
			observed.Workload = w.history.meanOfLast(windows)
		}
	}
	return observed
}

// meanOverload averages a GPU's overload over the whole windows since a time. It is NaN if none was measured.
// What one workload uses by itself is not overload: a job that gets a GPU of its own and fills it has gained.
func (f *Fleet) meanOverload(g *gpu, since time.Time) (mean float64, windows int) {
	sum := 0.0
	for _, w := range g.loads {
		start := time.UnixMicro(w.endUS).Add(-g.window)
		if start.Before(since) || math.IsNaN(w.load) {
			continue
		}
		sum += max(w.load-max(f.settings.OverloadThreshold, w.busiest), 0)
		windows++
	}
	return sum / float64(windows), windows
}
