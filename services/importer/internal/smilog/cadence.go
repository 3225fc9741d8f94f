package smilog

import (
	"errors"
	"slices"
	"time"
)

const (
	// maxInterval bounds the time that one row can stand for.
	maxInterval = time.Hour
	// processSkew is how far apart the rows of one GPU's processes lie within a tick.
	processSkew = 50 * time.Millisecond
)

// cadence gives each row the span that it stands for: the time since its GPU's
// previous row or, after a break in the log, the usual time between rows.
type cadence struct {
	// usual is the cadence of the log's head, or the stated one.
	usual  time.Duration
	stated bool
	gpus   map[pulseKey]*pulse
}

type pulseKey struct {
	gpu       string
	processes bool
}

// pulse is one GPU's latest tick, and the gaps before it.
type pulse struct {
	time      time.Time
	interval  time.Duration
	gaps      []time.Duration
	processes []int64
}

var errRepeated = errors.New("an earlier row has the same GPU and time")

func newCadence(head []entry, stated time.Duration) *cadence {
	c := &cadence{usual: stated, stated: stated > 0, gpus: map[pulseKey]*pulse{}}
	if c.stated {
		return c
	}
	var gaps []time.Duration
	latest := map[pulseKey]time.Time{}
	for _, e := range head {
		if e.err != nil {
			continue
		}
		if before, ok := latest[keyOf(&e.Row)]; ok && !sameTick(&e.Row, before) {
			gaps = append(gaps, e.Time.Sub(before).Abs())
		}
		latest[keyOf(&e.Row)] = e.Time
	}
	c.usual = median(gaps)
	return c
}

func keyOf(r *Row) pulseKey { return pulseKey{gpu: r.Identifier(), processes: r.ProcessID != nil} }

func sameTick(r *Row, other time.Time) bool {
	return r.Time.Equal(other) || r.ProcessID != nil && r.Time.Sub(other).Abs() < processSkew
}

// assign sets the row's interval.
func (c *cadence) assign(r *Row) error {
	p := c.gpus[keyOf(r)]
	switch {
	case p == nil && len(c.gpus) >= MaxGPUs:
		return ambiguous("the log names more than %d GPUs: import each node's log on its own", MaxGPUs)
	case p == nil:
		p = &pulse{time: r.Time, interval: c.usual, gaps: slices.Repeat([]time.Duration{c.usual}, 9)}
		c.gpus[keyOf(r)] = p
	case !sameTick(r, p.time):
		c.advance(p, r.Time)
	case r.ProcessID != nil && !slices.Contains(p.processes, *r.ProcessID):
	case r.wholeMinute:
		return ambiguous("timestamps repeat because they have lost their seconds, as in a spreadsheet: import the original, or save the column as yyyy-mm-dd hh:mm:ss.000")
	default:
		return errRepeated
	}
	if r.ProcessID != nil && len(p.processes) < 4096 {
		p.processes = append(p.processes, *r.ProcessID)
	}
	r.Interval = min(p.interval, maxInterval)
	return nil
}

// advance follows a change of cadence once most of the last nine gaps show it.
func (c *cadence) advance(p *pulse, to time.Time) {
	gap := to.Sub(p.time).Abs()
	usual := c.usual
	if !c.stated {
		p.gaps = append(p.gaps[1:], gap)
		usual = median(p.gaps)
	}
	p.time, p.interval, p.processes = to, gap, p.processes[:0]
	if gap > usual+usual*3/4 {
		p.interval = usual
	}
}

// median returns the lower of two middle values, and 0 for none.
func median(spans []time.Duration) time.Duration {
	if len(spans) == 0 {
		return 0
	}
	return slices.Sorted(slices.Values(spans))[(len(spans)-1)/2]
}
