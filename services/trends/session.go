package trends

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/trends/internal/window"
)

const (
	maxTracks     = 50_000
	importSilence = 10 * time.Second
	sweepPeriod   = time.Second
	pace          = 100 * time.Millisecond
	parallelSaves = 32
)

// session is one reading of the stream from the stored state. Any failure ends it, and loses nothing.
type session struct {
	Config
	metrics *metrics
	source  *events.Source
	states  *bus.Bucket[window.State]

	position storedKey[bus.Position]
	stored   bus.Position // what position holds
	next     bus.Position
	tracks   map[window.Key]*track
	closed   []*events.Trend // not yet published
	changed  map[*track]struct{}

	// clock runs only while the reader is up to date, so that neither a backlog nor an outage makes a node look silent.
	clock   time.Duration
	sweptAt time.Time
}

type track struct {
	*window.Track
	entry    storedKey[window.State]
	heard    time.Duration // by the session's clock
	backfill mark
}

// mark is how far the stream had been read at a time.
type mark struct {
	at       time.Duration
	sequence uint64
}

func runSession(ctx context.Context, c Config, m *metrics, source *events.Source) error {
	states, err := bus.OpenBucket[window.State](ctx, c.Bus, stateBucket)
	if err != nil {
		return err
	}
	positions, err := bus.OpenBucket[bus.Position](ctx, c.Bus, stateBucket)
	if err != nil {
		return err
	}
	s := &session{
		Config: c, metrics: m, source: source, states: states, position: storedKey[bus.Position]{bucket: positions, key: positionKey},
		tracks: map[window.Key]*track{}, changed: map[*track]struct{}{}, sweptAt: time.Now(),
	}
	if s.stored, err = s.position.load(ctx); err != nil {
		return err
	}
	s.next = s.stored
	return c.Bus.Resume(ctx, bus.Measurements, s.next, pace, func(batch []bus.Message, behind bool) error {
		return s.pass(ctx, batch, behind)
	})
}

func (s *session) pass(ctx context.Context, batch []bus.Message, behind bool) error {
	for _, m := range batch {
		s.advance(m)
		result, err := s.take(ctx, m)
		if err != nil {
			return err
		}
		s.metrics.measurements.WithLabelValues(result).Inc()
	}
	sweeping := time.Since(s.sweptAt) >= min(sweepPeriod, s.Silence)
	if sweeping {
		s.sweep(behind)
	}
	if err := s.commit(ctx); err != nil || !sweeping {
		return err
	}
	s.Ops.Set("progress", nil)
	return s.savePosition(ctx)
}

func (s *session) advance(m bus.Message) {
	if !m.StreamCreated.Equal(s.next.StreamCreated) {
		for _, t := range s.tracks {
			t.Rewind()
		}
	} else if m.Sequence > s.next.Sequence {
		s.metrics.missed.Add(float64(m.Sequence - s.next.Sequence))
		s.Log.Warn("the stream dropped measurements before they were read; their windows show less coverage", "count", m.Sequence-s.next.Sequence)
	}
	s.next = bus.Position{StreamCreated: m.StreamCreated, Sequence: m.Sequence + 1}
	s.metrics.lag.Set(max(time.Since(m.Stored).Seconds(), 0))
}

// take adds a message to its track, and returns what became of it.
func (s *session) take(ctx context.Context, message bus.Message) (result string, err error) {
	e, _ := message.Event() // the recorder keeps what does not decode
	m, ok := e.(*events.Measurement)
	if !ok || events.Subject(m) != message.Subject || len(m.Node) > window.MaxName {
		return "invalid", nil
	}
	t, err := s.track(ctx, window.KeyOf(m, message.Stored))
	if t == nil {
		return "over_limit", err
	}
	closed, used := t.Add(m, message.Stored, message.Sequence)
	t.heard = s.clock
	s.note(t, closed)
	if !used {
		return "repeated", nil
	}
	return "used", nil
}

func (s *session) track(ctx context.Context, key window.Key) (*track, error) {
	if t := s.tracks[key]; t != nil || len(s.tracks) >= maxTracks {
		return t, nil
	}
	t := &track{entry: storedKey[window.State]{bucket: s.states, key: trackKey(key, s.Window)}, backfill: mark{s.clock, 0}}
	state, err := t.entry.load(ctx)
	if err != nil {
		return nil, err
	}
	t.Track, s.tracks[key] = window.NewTrack(key, s.Window, state), t
	return t, nil
}

func (s *session) note(t *track, closed []*events.Trend) {
	if len(closed) > 0 {
		s.closed, s.changed[t] = append(s.closed, closed...), struct{}{}
	}
}

// sweep closes the windows that no later measurement has come to close, and lets go of silent tracks.
func (s *session) sweep(behind bool) {
	if !behind {
		s.clock += min(time.Since(s.sweptAt), 2*sweepPeriod)
	}
	s.sweptAt = time.Now()
	for key, t := range s.tracks {
		silence := s.Silence
		if key.Import != "" {
			silence = min(silence, importSilence)
		}
		if s.clock-t.heard > silence {
			s.note(t, t.Flush())
			delete(s.tracks, key)
		} else if s.clock-t.backfill.at > s.Silence {
			s.note(t, t.FlushBackfill(t.backfill.sequence))
			t.backfill = mark{s.clock, s.next.Sequence}
		}
	}
	s.metrics.tracks.Set(float64(len(s.tracks)))
}

// commit publishes the closed windows, and only then stores that they are closed.
func (s *session) commit(ctx context.Context) error {
	batch := make([]events.Event, len(s.closed))
	for i, t := range s.closed {
		run := s.source.Next(events.TypeTrend, t.Time())
		t.Source, t.SourceRun, batch[i] = run.Source, run.SourceRun, t
		if !t.Imported {
			t.Sequence = run.Sequence
		}
	}
	if err := s.Bus.Publish(ctx, batch...); err != nil {
		return err
	}
	s.metrics.published.Add(float64(len(batch)))
	var saving errgroup.Group
	saving.SetLimit(parallelSaves)
	for t := range s.changed {
		saving.Go(func() error { return t.entry.save(ctx, t.State) })
	}
	s.closed = nil
	clear(s.changed)
	return saving.Wait()
}

func (s *session) savePosition(ctx context.Context) error {
	oldest := s.next
	for _, t := range s.tracks {
		oldest.Sequence = t.Oldest(oldest.Sequence)
	}
	if oldest.Sequence == s.stored.Sequence && oldest.StreamCreated.Equal(s.stored.StreamCreated) {
		return nil
	}
	s.stored = oldest
	return s.position.save(ctx, oldest)
}
