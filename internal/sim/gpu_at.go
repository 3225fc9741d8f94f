package sim

import (
	"math"
	"strconv"
	"time"
)

const (
	day = 24 * time.Hour
	// groupShift is how far each group's timetable runs ahead of the one before.
	groupShift = 137 * time.Minute
	// busiestHour is the hour of the day at which demand peaks.
	busiestHour = 15
)

// gpuAt is one GPU at one time. Everything that the scenario shows is a function of it.
type gpuAt struct {
	gpu
	at      time.Time
	seed    uint64
	further bool // it gives further readings
}

func (f *Fleet) gpuAt(g gpu, at time.Time) gpuAt {
	return gpuAt{gpu: g, at: at, seed: f.seed, further: f.further}
}

// group numbers the sets of sixteen GPUs, each of which runs the whole scenario.
func (g gpu) group() int { return g.number / groupSize }

// part is what the GPU does in the scenario.
func (g gpu) part() int { return g.number % groupSize }

// shift sets each group's timetable apart from the others', so that a large fleet does not fail all at once.
func (g gpu) shift() time.Duration { return time.Duration(g.group()) * groupShift % day }

// cycle cuts time into periods, and returns the number of the current one and how much of it has passed.
func (g gpuAt) cycle(period time.Duration) (number int64, elapsed time.Duration) {
	since := time.Duration(g.at.UnixNano()) + g.shift()
	return int64(since / period), since % period
}

// timeOfDay is the time on the GPU's own timetable.
func (g gpuAt) timeOfDay() time.Duration {
	_, elapsed := g.cycle(day)
	return elapsed
}

// during reports whether the time of day is in a span.
func (g gpuAt) during(from, length time.Duration) bool {
	clock := g.timeOfDay()
	return clock >= from && clock < from+length
}

// daylight runs from 0 at night to 1 in the afternoon.
func (g gpuAt) daylight() float64 {
	return (1 + math.Cos(2*math.Pi*(g.timeOfDay().Hours()-busiestHour)/24)) / 2
}

// noise wanders between -1 and 1, and takes about a period to change. Each channel is independent.
func (g gpuAt) noise(channel uint64, period time.Duration) float64 {
	stream := mix(mix(g.seed) + uint64(g.number)<<8 + channel)
	valueAt := func(step int64) float64 {
		top53Bits := mix(stream+uint64(step)) >> 11
		return float64(top53Bits)/(1<<52) - 1
	}

	// Each period starts at a random value, and runs in a straight line to the next.
	step, elapsed := g.cycle(period)
	share := float64(elapsed) / float64(period)
	return valueAt(step)*(1-share) + valueAt(step+1)*share
}

// named keeps a workload's name apart from those of its counterparts in other groups.
func (g gpuAt) named(workload string) string {
	if g.group() == 0 {
		return workload
	}
	return workload + "-" + strconv.Itoa(g.group()+1)
}

// memory is a share of the GPU's memory, in bytes.
func (g gpuAt) memory(share float64) int64 { return int64(share * float64(g.model.bytes)) }

// mix spreads the bits of x, as SplitMix64 does.
func mix(x uint64) uint64 {
	x += 0x9e3779b97f4a7c15
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}
