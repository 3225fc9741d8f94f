package trends

import (
	"cmp"
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/eventtime"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/trends/internal/window"
)

const (
	// maxTracks bounds the nodes and imports that have an open window at once.
	maxTracks = 50_000
	// importSilence is the longest that an import's last window waits for more measurements.
	importSilence = 10 * time.Second
	// sweepPeriod is how often silent tracks are looked for, and the position is stored.
	sweepPeriod = time.Second
	// batchPeriod is how long measurements collect before they are handled together.
	batchPeriod = 100 * time.Millisecond
	// parallelRequests bounds the tracks whose state is being read or written at once.
	parallelRequests = 32
)

// session is one reading of the stream, from the stored state. Any failure ends it, and the next session reads again
// whatever this one had not stored.
type session struct {
	Config
	metrics *metrics
	source  *events.Source
	states  *bus.Bucket[window.State]

	position      storedKey[bus.Position]
	savedPosition bus.Position // what the bucket holds under that key
	next          bus.Position // of the measurement that is expected next

	tracks      map[window.Key]*track
	unpublished []*events.Trend     // of the windows that have closed
	unsaved     map[*track]struct{} // the tracks that closed them

	// clock runs only while the reader is up to date, so that neither a backlog nor an outage makes a node look silent.
	clock   time.Duration
	sweptAt time.Time
}

// track is a window.Track, with what the session needs to store it and to notice its silence.
type track struct {
	*window.Track
	stored        storedKey[window.State]
	lastHeard     time.Duration // by the session's clock
	backfillCheck checkpoint    // when its backfill was last checked
}

// checkpoint is how far the stream had been read at a time on the session's clock.
type checkpoint struct {
	at       time.Duration
	sequence uint64
}

// runSession makes trends until ctx ends or something fails.
func runSession(ctx context.Context, c Config, m *metrics, source *events.Source) error {
	// One bucket holds both types of value, each under its own keys.
	states, err := bus.OpenBucket[window.State](ctx, c.Bus, stateBucket)
	if err != nil {
		return err
	}
	positions, err := bus.OpenBucket[bus.Position](ctx, c.Bus, stateBucket)
	if err != nil {
		return err
	}

	s := &session{
		Config:   c,
		metrics:  m,
		source:   source,
		states:   states,
		position: storedKey[bus.Position]{bucket: positions, key: positionKey},
		tracks:   map[window.Key]*track{},
		unsaved:  map[*track]struct{}{},
		sweptAt:  time.Now(),
	}
	s.savedPosition, err = s.position.load(ctx)
	if err != nil {
		return err
	}
	s.next = s.savedPosition

	return c.Bus.Resume(ctx, bus.Measurements, s.next, batchPeriod, func(batch []bus.Message, behind bool) error {
		return s.handleBatch(ctx, batch, behind)
	})
}

// handleBatch adds measurements to their windows, and publishes the trends of the windows that close.
func (s *session) handleBatch(ctx context.Context, batch []bus.Message, behind bool) error {
	measurements := make([]*events.Measurement, len(batch))
	for i, message := range batch {
		measurements[i] = measurementOf(message)
	}
	resumed, err := s.resumeTracks(ctx, batch, measurements)
	if err != nil {
		return err
	}

	for i, message := range batch {
		s.advance(message)
		s.metrics.measurements.WithLabelValues(s.add(message, measurements[i], resumed)).Inc()
	}

	sweepIsDue := time.Since(s.sweptAt) >= min(sweepPeriod, s.Silence)
	if !sweepIsDue {
		return s.commit(ctx)
	}

	s.sweep(behind)
	if err := s.commit(ctx); err != nil {
		return err
	}
	s.Ops.Set("progress", nil)
	return s.savePosition(ctx)
}

// advance moves the position past a message, and notices a recreated stream or measurements that were dropped unread.
func (s *session) advance(m bus.Message) {
	switch {
	case !m.StreamCreated.Equal(s.next.StreamCreated):
		for _, t := range s.tracks {
			t.Rewind()
		}
	case m.Sequence > s.next.Sequence:
		missed := m.Sequence - s.next.Sequence
		s.metrics.missed.Add(float64(missed))
		s.Log.Warn("the stream dropped measurements before they were read; their windows show less coverage", "count", missed)
	}

	s.next = bus.Position{StreamCreated: m.StreamCreated, Sequence: m.Sequence + 1}
	s.metrics.lag.Set(max(time.Since(m.Stored).Seconds(), 0))
}

// measurementOf returns nil for a message that makes no trend. The recorder keeps it, with the reason.
func measurementOf(message bus.Message) *events.Measurement {
	e, _ := message.Event()
	m, ok := e.(*events.Measurement)
	if !ok || events.Subject(m) != message.Subject || len(m.Node) > window.MaxName || eventtime.Check(m, message.Stored) != nil {
		return nil
	}
	return m
}

// resumeTracks reads from the bucket the tracks that a batch needs and the session lacks, as far as there is room.
// It reads them side by side, since a new leader lacks a whole fleet's.
func (s *session) resumeTracks(ctx context.Context, batch []bus.Message, measurements []*events.Measurement) (map[window.Key]*track, error) {
	resumed := map[window.Key]*track{}
	var loading errgroup.Group
	loading.SetLimit(parallelRequests)

	for i, m := range measurements {
		if m == nil {
			continue
		}
		key := window.KeyOf(m, batch[i].Stored)
		if s.tracks[key] != nil || resumed[key] != nil || len(s.tracks)+len(resumed) >= maxTracks {
			continue
		}

		t := &track{
			stored:        storedKey[window.State]{bucket: s.states, key: trackKey(key, s.Window)},
			backfillCheck: checkpoint{at: s.clock},
		}
		resumed[key] = t
		loading.Go(func() error {
			state, err := t.stored.load(ctx)
			t.Track = window.NewTrack(key, s.Window, state)
			return err
		})
	}
	return resumed, loading.Wait()
}

// add gives a message's measurement to its track, and returns what became of it.
func (s *session) add(message bus.Message, m *events.Measurement, resumed map[window.Key]*track) (result string) {
	if m == nil {
		return resultInvalid
	}

	key := window.KeyOf(m, message.Stored)
	t := cmp.Or(s.tracks[key], resumed[key])
	if t == nil {
		return resultOverLimit
	}
	s.tracks[key] = t

	closed, used := t.Add(m, message.Stored, message.Sequence)
	t.lastHeard = s.clock
	s.queue(t, closed)
	if !used {
		return resultRepeated
	}
	return resultUsed
}

// queue leaves the trends of a track's closed windows for the next commit.
func (s *session) queue(t *track, closed []*events.Trend) {
	if len(closed) > 0 {
		s.unpublished = append(s.unpublished, closed...)
		s.unsaved[t] = struct{}{}
	}
}

// sweep closes the windows that no later measurement has come to close, and forgets silent tracks.
func (s *session) sweep(behind bool) {
	if !behind {
		// The bound keeps a pause of this process from counting as the nodes' silence.
		s.clock += min(time.Since(s.sweptAt), 2*sweepPeriod)
	}
	s.sweptAt = time.Now()

	for key, t := range s.tracks {
		silence := s.Silence
		if key.Import != "" {
			silence = min(silence, importSilence)
		}

		switch {
		case s.clock-t.lastHeard > silence:
			s.queue(t, t.Flush())
			delete(s.tracks, key)
		case s.clock-t.backfillCheck.at > s.Silence:
			// The node is still heard, but a window of backfill that has been open since the last check has waited enough.
			s.queue(t, t.FlushBackfill(t.backfillCheck.sequence))
			t.backfillCheck = checkpoint{at: s.clock, sequence: s.next.Sequence}
		}
	}

	s.metrics.tracks.Set(float64(len(s.tracks)))
}

// commit publishes the closed windows, and only then stores that they are closed.
func (s *session) commit(ctx context.Context) error {
	batch := make([]events.Event, len(s.unpublished))
	for i, trend := range s.unpublished {
		// The trend keeps the id that its window gave it, so that a successor publishes the same one.
		envelope := s.source.Next(events.TypeTrend, trend.Time())
		trend.Source = envelope.Source
		trend.SourceRun = envelope.SourceRun
		if !trend.Imported {
			trend.Sequence = envelope.Sequence
		}
		batch[i] = trend
	}

	if err := s.Bus.Publish(ctx, batch...); err != nil {
		return err
	}
	s.metrics.published.Add(float64(len(batch)))
	s.unpublished = nil

	var saving errgroup.Group
	saving.SetLimit(parallelRequests)
	for t := range s.unsaved {
		saving.Go(func() error { return t.stored.save(ctx, t.State) })
	}
	clear(s.unsaved)
	return saving.Wait()
}

// savePosition stores where a successor must begin: at the oldest measurement in any open window.
func (s *session) savePosition(ctx context.Context) error {
	oldest := s.next
	for _, t := range s.tracks {
		oldest.Sequence = t.Oldest(oldest.Sequence)
	}

	if oldest.Sequence == s.savedPosition.Sequence && oldest.StreamCreated.Equal(s.savedPosition.StreamCreated) {
		return nil
	}
	s.savedPosition = oldest
	return s.position.save(ctx, oldest)
}
