// Package window cuts one node's measurements into windows of event time, and sums each up as a trend.
//
// It does no I/O and reads no clock. A window closes when a later measurement of the same node arrives, so no node's
// clock affects another's. What a Track must remember changes only when a window closes: store State then, and after a
// restart feed it the stream again from Oldest. It skips what it has already summed up.
package window

import (
	"cmp"
	"slices"
	"time"

	"github.com/gpuyard/gpuyard/internal/forecast"
	"github.com/gpuyard/gpuyard/libs/events"
)

const (
	// Tolerance is how far a measurement's time may be from that of its storage, and still be timely.
	Tolerance = 30 * time.Second

	// maxSpans bounds the ranges of closed windows that a track remembers.
	maxSpans = 32
	// forgetAfter is how many windows may pass without a series before its smoothing starts again.
	forgetAfter = 10
)

// Key names a track. Measurements of different tracks never share a window.
type Key struct {
	Node      string
	Simulated bool
	// Import is the run of an import, or empty. Each run has its own track, since two files may cover the same hours.
	Import string
	// Ahead is set for measurements from a clock that runs ahead. They have their own track, so that they close none
	// of the windows that the node will fill once its clock is put right.
	Ahead bool
}

// KeyOf returns the track of a measurement that the stream stored at the given time.
func KeyOf(m *events.Measurement, stored time.Time) Key {
	if m.Imported {
		return Key{Node: m.Node, Simulated: m.Simulated, Import: cmp.Or(m.SourceRun, "import")}
	}
	return Key{Node: m.Node, Simulated: m.Simulated, Ahead: m.Time().After(stored.Add(Tolerance))}
}

// State is what a track keeps of its closed windows. Its JSON is stored, so keep the keys.
type State struct {
	// Closed holds the windows that have their trend, in order.
	Closed []span `json:"closed"`
	// Head takes the measurements that come in order.
	Head lane `json:"head"`
	// Backfill takes history that comes after later windows have closed.
	Backfill lane `json:"backfill"`
}

// span is the windows from First to Last. Window n ends n lengths after 1970.
type span struct {
	First int64 `json:"first"`
	Last  int64 `json:"last"`
}

// lane is a run of windows in rising order, with one open at a time, and the smoothing that carries from each to the next.
type lane struct {
	Last   int64                `json:"last"`   // the window closed last
	Series map[uint64]*smoother `json:"series"` // by a hash of the GPU and the workload

	open *window
}

// smoother is the smoothing of one series.
type smoother struct {
	forecast.State
	Missed int `json:"x,omitempty"` // windows in a row that did not have the series
}

// Track sums up one node's measurements.
type Track struct {
	State
	key    Key
	length time.Duration
}

// NewTrack resumes a track from its stored state, or begins one from the zero State.
func NewTrack(key Key, length time.Duration, state State) *Track {
	return &Track{State: state, key: key, length: length}
}

// Add takes the measurement at a sequence of the stream, and returns the trends that it closes, without their
// source. used is false for a repeat, and for a measurement whose window has closed.
func (t *Track) Add(m *events.Measurement, stored time.Time, sequence uint64) (closed []*events.Trend, used bool) {
	number := (m.TimeUnixUS-1)/t.length.Microseconds() + 1 // a window includes its end
	if t.isClosed(number) {
		return nil, false
	}

	l := t.laneFor(number)
	if l.open != nil && l.open.number != number {
		if l == &t.Backfill {
			l.open.untimely = true
		}
		closed = t.close(l)
	}

	if l.open == nil {
		l.open = newWindow(number, t.length, sequence)
	}
	return closed, l.open.add(m, stored)
}

func (t *Track) isClosed(number int64) bool {
	return slices.ContainsFunc(t.Closed, func(s span) bool { return s.First <= number && number <= s.Last })
}

// laneFor returns the backfill for a window that the head has passed, and otherwise the head.
func (t *Track) laneFor(number int64) *lane {
	head := &t.Head
	if number < head.Last || (head.open != nil && number < head.open.number) {
		return &t.Backfill
	}
	return head
}

// Flush closes the open windows of a track that has fallen silent.
func (t *Track) Flush() (closed []*events.Trend) {
	for _, l := range []*lane{&t.Backfill, &t.Head} {
		if l.open != nil {
			l.open.untimely = true
			closed = append(closed, t.close(l)...)
		}
	}
	return closed
}

// FlushBackfill closes the open window of backfill if it began before a sequence. Backfill ends without notice, so no
// later measurement may ever come to close it.
func (t *Track) FlushBackfill(before uint64) []*events.Trend {
	if w := t.Backfill.open; w != nil && w.firstSequence < before {
		w.untimely = true
		return t.close(&t.Backfill)
	}
	return nil
}

// Oldest returns the first sequence that an open window holds, or next if that is lower.
func (t *Track) Oldest(next uint64) uint64 {
	for _, w := range []*window{t.Head.open, t.Backfill.open} {
		if w != nil {
			next = min(next, w.firstSequence)
		}
	}
	return next
}

// Rewind notes that the stream was created anew. The open windows' sequences mean nothing in it, so a restart must
// read it from the beginning.
func (t *Track) Rewind() {
	for _, w := range []*window{t.Head.open, t.Backfill.open} {
		if w != nil {
			w.firstSequence = 1
		}
	}
}

// close ends a lane's open window, and returns its trends.
func (t *Track) close(l *lane) []*events.Trend {
	w := l.open

	// Smoothing cannot run backwards, so it starts again when backfill jumps to an earlier time.
	if l.Series == nil || w.number < l.Last {
		l.Series = map[uint64]*smoother{}
	}

	// Every series counts as missed here. Summing up the window resets the count of those that it has.
	for id, s := range l.Series {
		s.Missed++
		if s.Missed > forgetAfter {
			delete(l.Series, id)
		}
	}

	l.open = nil
	l.Last = w.number
	t.markClosed(w.number)
	return w.trends(t.key, l)
}

// smoother returns a series' smoothing. Past the limit, a new series gets one that is not kept.
func (l *lane) smoother(id uint64) *forecast.State {
	s := l.Series[id]
	if s == nil {
		s = new(smoother)
		if len(l.Series) < maxSeries {
			l.Series[id] = s
		}
	}

	s.Missed = 0
	return &s.State
}

// markClosed adds a window to the closed ones, and joins spans that touch. Past maxSpans it also joins the two that are
// nearest, so the windows between them count as closed and never get a trend.
func (t *Track) markClosed(number int64) {
	at, _ := slices.BinarySearchFunc(t.Closed, number, func(s span, n int64) int { return cmp.Compare(s.First, n) })
	t.Closed = slices.Insert(t.Closed, at, span{First: number, Last: number})

	distanceAfter := func(i int) int64 { return t.Closed[i+1].First - t.Closed[i].Last }
	for len(t.Closed) > 1 {
		nearest := 0
		for i := range len(t.Closed) - 1 {
			if distanceAfter(i) < distanceAfter(nearest) {
				nearest = i
			}
		}
		if distanceAfter(nearest) > 1 && len(t.Closed) <= maxSpans {
			return
		}

		t.Closed[nearest].Last = t.Closed[nearest+1].Last
		t.Closed = slices.Delete(t.Closed, nearest+1, nearest+2)
	}
}
