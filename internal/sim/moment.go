package sim

import (
	"math"
	"strconv"
	"time"
)

const day = 24 * time.Hour

// moment is one GPU at one time.
type moment struct {
	gpu
	at   time.Time
	seed uint64
}

func (f *Fleet) moment(g gpu, at time.Time) moment { return moment{g, at, f.seed} }

// troupe counts the sets of sixteen GPUs.
func (g gpu) troupe() int { return g.number / parts }

// shift sets each troupe's timetable apart from the others', so that a large fleet does not fail all at once.
func (g gpu) shift() time.Duration { return time.Duration(g.troupe()) * 137 * time.Minute % day }

// cycle splits the time into the number of a period, and how far into it we are.
func (m moment) cycle(period time.Duration) (number int64, into time.Duration) {
	since := time.Duration(m.at.UnixNano()) + m.shift()
	return int64(since / period), since % period
}

// during reports whether the time of day is in a span.
func (m moment) during(from, length time.Duration) bool {
	_, clock := m.cycle(day)
	return clock >= from && clock < from+length
}

// daylight runs from 0 at night to 1 in the afternoon.
func (m moment) daylight() float64 {
	_, clock := m.cycle(day)
	return (1 + math.Cos(2*math.Pi*(clock.Hours()-15)/24)) / 2
}

// noise wanders between -1 and 1, and takes about a period to change. Each channel is independent.
func (m moment) noise(channel uint64, period time.Duration) float64 {
	step, into := m.cycle(period)
	at := func(step int64) float64 {
		return float64(mix(mix(mix(m.seed)+uint64(m.number)<<8+channel)+uint64(step))>>11)/(1<<52) - 1
	}
	share := float64(into) / float64(period)
	return at(step)*(1-share) + at(step+1)*share
}

// named keeps a workload's name apart from its counterparts' in other troupes.
func (m moment) named(workload string) string {
	if m.troupe() == 0 {
		return workload
	}
	return workload + "-" + strconv.Itoa(m.troupe()+1)
}

// memory is a share of the GPU's.
func (m moment) memory(share float64) int64 { return int64(share * float64(m.model.bytes)) }

// mix spreads the bits of x, as SplitMix64 does.
func mix(x uint64) uint64 {
	x += 0x9e3779b97f4a7c15
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}
