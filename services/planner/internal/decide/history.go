package decide

import (
	"math"
	"slices"
)

// point is one window of one workload. It is small because a fleet keeps millions.
type point struct {
	load      float32 // NaN if unknown
	memoryMiB float32 // the window's peak
}

// history is a workload's last windows, oldest first.
type history []point

func (h history) add(p point, size int) history {
	if len(h) >= size {
		h = slices.Delete(h, 0, len(h)-size+1)
	} else if len(h) == cap(h) {
		h = append(make(history, 0, min(size, 4*len(h)+4)), h...)
	}
	return append(h, p)
}

// demand is a load that varies from window to window. Independent demands add up.
type demand struct{ mean, variance float64 }

func (d demand) plus(o demand) demand { return demand{d.mean + o.mean, d.variance + o.variance} }

func (d demand) minus(o demand) demand {
	return demand{max(d.mean-o.mean, 0), max(d.variance-o.variance, 0)}
}

// overload is the load expected above the threshold, taking the demand as normally distributed.
// It changes smoothly with the demand, so one odd window cannot swing a decision.
func (d demand) overload(threshold float64) float64 {
	excess, spread := d.mean-threshold, math.Sqrt(d.variance)
	if spread < 1e-6 {
		return max(excess, 0)
	}
	z := excess / spread
	return spread*math.Exp(-z*z/2)/math.Sqrt(2*math.Pi) + excess*math.Erfc(-z/math.Sqrt2)/2
}

// estimate sums up a history.
type estimate struct {
	demand
	windows   int     // those with a known load
	certainty float64 // from 0 with no history, to 1 with all of it
	peakBytes int64
}

// estimate weighs each window less than the one after it, so that the oldest of a full history counts about 2%.
func (h history) estimate(size int) estimate {
	decay := max(1-4/float64(size), 0.2)
	var e estimate
	var weights, sum, squares float64
	var peak float32
	for _, p := range h {
		if p.memoryMiB > peak {
			peak = p.memoryMiB
		}
		if load := float64(p.load); !math.IsNaN(load) {
			e.windows++
			weights, sum, squares = weights*decay+1, sum*decay+load, squares*decay+load*load
		}
	}
	e.peakBytes = int64(math.Ceil(float64(peak))) << 20
	if e.windows > 0 {
		e.mean = sum / weights
		e.variance = max(squares/weights-e.mean*e.mean, 0)
		e.certainty = weights * (1 - decay)
	}
	return e
}
