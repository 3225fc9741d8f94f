package chart

import (
	"math"
	"time"
)

// Unit says how a chart's values read.
type Unit struct {
	Format func(float64) string
	Binary bool // ticks are round in KiB, MiB or GiB
}

// axis returns the top of the value axis and its ticks. A limit is the top as long as the data stays under it.
func (u Unit) axis(peak, limit float64) (top float64, ticks []Tick) {
	top = max(peak, limit)
	if top <= 0 {
		top = 1
	}
	step := u.roundUp(top / 4)
	if peak > limit || limit <= 0 {
		top = step * math.Ceil(top/step)
	}
	for v := 0.0; v < top-step/2; v += step {
		ticks = append(ticks, Tick{At: percent(1 - v/top), Label: u.Format(v)})
	}
	return top, append(ticks, Tick{At: percent(0), Label: u.Format(top)})
}

// roundUp returns the least round step that is at least v.
func (u Unit) roundUp(v float64) float64 {
	if u.Binary && v > 1000 {
		return 1024 * u.roundUp(v/1024)
	}
	decade := math.Pow(10, math.Floor(math.Log10(v)))
	for _, factor := range []float64{1, 2, 2.5, 3, 4, 5} {
		if factor*decade >= v {
			return factor * decade
		}
	}
	return 10 * decade
}

const (
	day          = 24 * time.Hour
	maxTimeTicks = 6
)

var tickSteps = []time.Duration{
	15 * time.Second, 30 * time.Second, time.Minute, 2 * time.Minute, 5 * time.Minute, 15 * time.Minute, 30 * time.Minute,
	time.Hour, 2 * time.Hour, 3 * time.Hour, 6 * time.Hour, 12 * time.Hour, day, 2 * day, 7 * day, 14 * day, 30 * day, 90 * day,
}

// timeTicks labels round times of the wall clock, leaving out those that would hang over an end of the axis.
func (c Chart) timeTicks() []Tick {
	step := 365 * day
	for i := len(tickSteps) - 1; i >= 0 && c.To.Sub(c.From)/tickSteps[i] <= maxTimeTicks; i-- {
		step = tickSteps[i]
	}
	var ticks []Tick
	year, month, date := c.From.Date()
	for seconds := 0; ; seconds += int(step.Seconds()) {
		t := time.Date(year, month, date, 0, 0, seconds, 0, c.From.Location())
		if !t.Before(c.To) {
			return ticks
		}
		if at := c.share(t); at > 0.03 && at < 0.97 {
			ticks = append(ticks, Tick{At: percent(at), Label: timeLabel(t, step)})
		}
	}
}

func timeLabel(t time.Time, step time.Duration) string {
	switch {
	case step >= 90*day:
		return t.Format("Jan 2006")
	case step < time.Minute:
		return t.Format("15:04:05")
	case step >= day || t.Hour() == 0 && t.Minute() == 0:
		return t.Format("Jan 2")
	default:
		return t.Format("15:04")
	}
}
