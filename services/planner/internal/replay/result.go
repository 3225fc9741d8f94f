package replay

import "math"

// Result sums up a replay. Its loads are in percent of one GPU, added up over all frames.
type Result struct {
	Policy string

	Demand     float64 // all that the workloads asked for
	Lost       float64 // what exceeded a GPU, or fell in a pause
	Overloaded float64 // the load above the overload threshold

	Moves   int // how many were made
	Refused int // how many were planned and could not be made
	// OverCapacity counts the frames of each GPU in which its memory was overfull.
	OverCapacity int

	// Holdings has what was held in each frame, in order. Only a replay that consolidates keeps it, and FreedHours.
	Holdings []Holding
	// FreedHours holds the GPU-hours that were freed, by model.
	FreedHours map[string]float64
}

// LostPercent is the share of all demand that was lost. It is NaN if there was none.
func (r Result) LostPercent() float64 { return percentOf(r.Lost, r.Demand) }

// OverloadedPercent is the share of all demand that lay above the overload threshold. It is NaN if there was none.
func (r Result) OverloadedPercent() float64 { return percentOf(r.Overloaded, r.Demand) }

func percentOf(part, whole float64) float64 {
	if whole == 0 {
		return math.NaN()
	}
	return 100 * part / whole
}
