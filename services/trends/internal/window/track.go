// Package window cuts one node's measurements into windows of event time, and sums each up as a trend.
//
// It is pure. A window closes when a later measurement of the same node arrives, so no node's clock affects
// another's. What a Track must remember changes only when a window closes: store State then, and after a
// restart feed it the stream again from Oldest. It passes over what it has already summed up.
package window

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/gpuyard/gpuyard/internal/forecast"
	"github.com/gpuyard/gpuyard/libs/events"
)

const (
	// Tolerance is how far a measurement's time may be from that of its storage, and still be timely.
	Tolerance = 30 * time.Second

	maxSpans    = 32
	forgetAfter = 10 // windows without a series, after which its smoothing starts again
)

// Key names a track. Measurements of different tracks never share a window.
type Key struct {
	Node      string
	Simulated bool
	// Import is the run of an import, since two files may cover the same hours.
	Import string
	// Ahead is set for a clock that runs ahead, which must not close the windows of the time when it is put right.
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
	Head   lane   `json:"head"`
	// Backfill takes history that comes after later windows have closed.
	Backfill lane `json:"backfill"`
}

// span is the windows from First to Last. Window n ends n lengths after 1970.
type span struct {
	First int64 `json:"first"`
	Last  int64 `json:"last"`
}

// lane is a run of windows in rising order.
type lane struct {
	Last   int64                `json:"last"` // the window closed last
	Series map[uint64]*smoother `json:"series"`

	open *window
}

type smoother struct {
	forecast.State
	Missed int `json:"x,omitempty"`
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
	n := (m.TimeUnixUS-1)/t.length.Microseconds() + 1
	if slices.ContainsFunc(t.Closed, func(s span) bool { return s.First <= n && n <= s.Last }) {
		return nil, false
	}
	l := &t.Head
	if n < l.Last || l.open != nil && n < l.open.number {
		l = &t.Backfill
	}
	if l.open != nil && l.open.number != n {
		l.open.untimely = l.open.untimely || l == &t.Backfill
		closed = t.close(l)
	}
	if l.open == nil {
		l.open = newWindow(n, t.length, sequence)
	}
	return closed, l.open.add(m, stored)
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

// FlushBackfill closes the open window of backfill that began before a sequence, as no later one may follow it.
func (t *Track) FlushBackfill(before uint64) []*events.Trend {
	if w := t.Backfill.open; w != nil && w.sequence < before {
		w.untimely = true
		return t.close(&t.Backfill)
	}
	return nil
}

// Oldest returns the first sequence that an open window holds, or next if that is lower.
func (t *Track) Oldest(next uint64) uint64 {
	for _, w := range []*window{t.Head.open, t.Backfill.open} {
		if w != nil {
			next = min(next, w.sequence)
		}
	}
	return next
}

// Rewind notes that the stream was created anew, and so holds none of the open windows' sequences.
func (t *Track) Rewind() {
	for _, w := range []*window{t.Head.open, t.Backfill.open} {
		if w != nil {
			w.sequence = 1
		}
	}
}

func (t *Track) close(l *lane) []*events.Trend {
	w := l.open
	if l.Series == nil || w.number < l.Last {
		l.Series = map[uint64]*smoother{}
	}
	maps.DeleteFunc(l.Series, func(_ uint64, s *smoother) bool { s.Missed++; return s.Missed > forgetAfter })
	l.open, l.Last = nil, w.number
	t.cover(w.number)
	return w.trends(t.key, l)
}

// smoother returns a series' smoothing. Past the limit, a new series gets one that is not kept.
func (l *lane) smoother(id uint64) *forecast.State {
	s := l.Series[id]
	if s == nil {
		if s = new(smoother); len(l.Series) < maxSeries {
			l.Series[id] = s
		}
	}
	s.Missed = 0
	return &s.State
}

// cover adds a window to the closed ones. Past the limit, it gives up the shortest gap between them.
func (t *Track) cover(n int64) {
	at, _ := slices.BinarySearchFunc(t.Closed, n, func(s span, n int64) int { return cmp.Compare(s.First, n) })
	t.Closed = slices.Insert(t.Closed, at, span{n, n})
	for len(t.Closed) > 1 {
		gap := func(i int) int64 { return t.Closed[i+1].First - t.Closed[i].Last }
		shortest := 0
		for i := range len(t.Closed) - 1 {
			if gap(i) < gap(shortest) {
				shortest = i
			}
		}
		if gap(shortest) > 1 && len(t.Closed) <= maxSpans {
			return
		}
		t.Closed[shortest].Last = t.Closed[shortest+1].Last
		t.Closed = slices.Delete(t.Closed, shortest+1, shortest+2)
	}
}
