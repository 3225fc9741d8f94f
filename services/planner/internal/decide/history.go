package decide

import (
	"math"
	"slices"
)

const (
	// A window's weight falls by a factor of e this many times over a full history, so the oldest counts about 2%.
	decaysPerHistory = 4
	// minDecay keeps some weight on the earlier windows of a very short history.
	minDecay = 0.2
	// minDeviation is the standard deviation below which a demand counts as constant.
	minDeviation = 1e-6
)

// point is one window of one workload. It is small because a fleet keeps millions.
type point struct {
	load      float32 // NaN if unknown
	memoryMiB float32 // the window's peak
}

// history is a workload's last windows, oldest first.
type history []point

// add appends a point and keeps the last size of them. It grows the slice itself, so that capacity never exceeds size.
func (h history) add(p point, size int) history {
	if len(h) >= size {
		h = slices.Delete(h, 0, len(h)-size+1)
	} else if len(h) == cap(h) {
		capacity := min(size, 4*len(h)+4)
		h = append(make(history, 0, capacity), h...)
	}
	return append(h, p)
}

// demand is a load that varies from window to window. Independent demands add up.
type demand struct {
	mean     float64
	variance float64
}

func (d demand) plus(other demand) demand {
	return demand{mean: d.mean + other.mean, variance: d.variance + other.variance}
}

func (d demand) minus(other demand) demand {
	return demand{mean: max(d.mean-other.mean, 0), variance: max(d.variance-other.variance, 0)}
}

// overload is the load expected above the threshold, taking the demand as normally distributed.
// It changes smoothly with the demand, so one odd window cannot swing a decision.
func (d demand) overload(threshold float64) float64 {
	excess := d.mean - threshold
	deviation := math.Sqrt(d.variance)
	if deviation < minDeviation {
		return max(excess, 0)
	}

	// This is deviation·φ(z) + excess·Φ(z), where φ and Φ are the normal density and distribution functions.
	z := excess / deviation
	densityTerm := deviation * math.Exp(-z*z/2) / math.Sqrt(2*math.Pi)
	tailTerm := excess * math.Erfc(-z/math.Sqrt2) / 2
	return densityTerm + tailTerm
}

// estimate sums up a history.
type estimate struct {
	demand
	windows   int     // how many have a known load
	certainty float64 // from 0 with no history to about 1 with a full one
	peakBytes int64
}

// estimate takes an exponentially weighted mean and variance of the loads, and the plain maximum of the memory.
func (h history) estimate(size int) estimate {
	decay := max(1-decaysPerHistory/float64(size), minDecay)

	var e estimate
	var weights, sum, squares float64
	var peakMiB float32
	for _, p := range h {
		if p.memoryMiB > peakMiB {
			peakMiB = p.memoryMiB
		}
		if load := float64(p.load); !math.IsNaN(load) {
			e.windows++
			weights = weights*decay + 1
			sum = sum*decay + load
			squares = squares*decay + load*load
		}
	}

	e.peakBytes = int64(math.Ceil(float64(peakMiB))) * mib
	if e.windows > 0 {
		e.mean = sum / weights
		e.variance = max(squares/weights-e.mean*e.mean, 0)
		e.certainty = weights * (1 - decay)
	}
	return e
}

// meanOfLast is the plain mean of the known loads in the last windows, or nil if none is known.
func (h history) meanOfLast(windows int) *float64 {
	var sum, known float64
	for _, p := range h[max(len(h)-windows, 0):] {
		if load := float64(p.load); !math.IsNaN(load) {
			sum += load
			known++
		}
	}

	if known == 0 {
		return nil
	}
	return new(sum / known)
}
