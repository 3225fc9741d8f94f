package smilog

import (
	"errors"
	"slices"
	"time"

	"github.com/gpuyard/gpuyard/internal/sheet"
)

const (
	// maxInterval bounds the time that one row can stand for.
	maxInterval = time.Hour
	// processSkew is how far apart the rows of one GPU's processes may lie within a tick.
	processSkew = 50 * time.Millisecond
	// recentGaps is how many gaps between a GPU's ticks decide its current cadence.
	recentGaps = 9
	// maxProcessesInTick bounds the PIDs that are remembered to find repeated rows.
	maxProcessesInTick = 4096
)

var errRepeated = errors.New("an earlier row has the same GPU and time")

// cadence gives each row the span that it stands for: the time since its GPU's
// previous row or, after a break in the log, the usual time between rows.
type cadence struct {
	// usual is the time between ticks that the head of the log shows, or that the user has stated.
	usual time.Duration
	// stated is set if the user gave usual, which then holds for the whole log.
	stated bool
	series map[seriesKey]*series
	// gpus holds the whole GPUs of all the series.
	gpus map[string]bool
}

// seriesKey names a series of rows. A GPU's own rows and those of its processes are two series.
type seriesKey struct {
	gpu       string
	processes bool
}

// series holds the latest tick of a series of rows, and the gaps before it.
type series struct {
	time     time.Time
	interval time.Duration
	gaps     []time.Duration
	// processes lists the PIDs seen in the latest tick.
	processes []int64
}

// newCadence takes the stated time between ticks or, if that is 0, the median gap in the head of the log.
func newCadence(head []entry, stated time.Duration) *cadence {
	c := &cadence{usual: stated, stated: stated > 0, series: map[seriesKey]*series{}, gpus: map[string]bool{}}
	if c.stated {
		return c
	}

	var gaps []time.Duration
	latest := map[seriesKey]time.Time{}
	for _, e := range head {
		if e.err != nil {
			continue
		}
		key := seriesOf(&e.Row)
		if before, ok := latest[key]; ok && !sameTick(&e.Row, before) {
			gaps = append(gaps, e.Time.Sub(before).Abs())
		}
		latest[key] = e.Time
	}

	c.usual = median(gaps)
	return c
}

func seriesOf(row *Row) seriesKey {
	return seriesKey{gpu: row.Identifier(), processes: row.ProcessID != nil}
}

// sameTick reports whether a row belongs to the tick of another row of its series, given that row's time.
func sameTick(row *Row, other time.Time) bool {
	if row.ProcessID != nil {
		return row.Time.Sub(other).Abs() < processSkew
	}
	return row.Time.Equal(other)
}

// assign sets the row's interval. It refuses a row that repeats one of its tick.
func (c *cadence) assign(row *Row) error {
	key := seriesOf(row)
	s := c.series[key]
	switch {
	case s == nil && len(c.series) >= MaxGPUs:
		return sheet.Ambiguous("the log names more than %d GPUs: import each node's log on its own", MaxGPUs)
	case s == nil:
		s = &series{time: row.Time, interval: c.usual, gaps: slices.Repeat([]time.Duration{c.usual}, recentGaps)}
		c.series[key] = s
		c.gpus[row.wholeGPU()] = true
	case !sameTick(row, s.time):
		c.advance(s, row.Time)
	case row.ProcessID != nil && !slices.Contains(s.processes, *row.ProcessID):
		// This is another process of the same tick.
	case row.lacksSeconds:
		return sheet.Ambiguous("timestamps repeat because they have lost their seconds, as in a spreadsheet: " + sheet.TimestampAdvice)
	default:
		return errRepeated
	}

	if row.ProcessID != nil && len(s.processes) < maxProcessesInTick {
		s.processes = append(s.processes, *row.ProcessID)
	}
	row.Interval = min(s.interval, maxInterval)
	for i := range row.Processes {
		row.Processes[i].Time = row.Time
		row.Processes[i].Interval = row.Interval
	}
	return nil
}

// advance begins the next tick of a series. It follows a change of cadence once most of the recent gaps show it.
func (c *cadence) advance(s *series, to time.Time) {
	gap := to.Sub(s.time).Abs()
	usual := c.usual
	if !c.stated {
		s.gaps = append(s.gaps[1:], gap)
		usual = median(s.gaps)
	}

	s.time = to
	s.processes = s.processes[:0]
	s.interval = gap
	// A gap far longer than usual is a break in the log, which the row does not stand for.
	// But a clock of whole seconds skips one now and then, if a tick takes a little over a second.
	skippedSecond := to.Nanosecond() == 0 && gap == usual+time.Second
	if gap > usual+usual*3/4 && !skippedSecond {
		s.interval = usual
	}
}

// median returns the lower of two middle values, and 0 for none.
func median(spans []time.Duration) time.Duration {
	if len(spans) == 0 {
		return 0
	}
	return slices.Sorted(slices.Values(spans))[(len(spans)-1)/2]
}
