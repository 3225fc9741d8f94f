package pages

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/gpuyard/gpuyard/internal/query"
	"github.com/gpuyard/gpuyard/services/console/internal/live"
)

const (
	maxGPUs     = 200_000
	maxConcerns = 10_000
	// patience is how long a page waits for a shared read before it goes on without it.
	patience = 2 * time.Second
	// restFactor keeps a slow read to a tenth of one connection's time.
	restFactor = 10
	maxAge     = 10 * time.Minute
)

var errNotYet = errors.New("the read is still running")

// background holds the fleet-wide reads that every visitor of the fleet's pages shares.
type background struct {
	gpus    *shared[[]query.GPUEntry]
	history *shared[history]
	recent  *shared[recentUse]
}

func newBackground(ctx context.Context, db *query.DB, tracker *live.Tracker) background {
	return background{
		gpus: share(ctx, 10*time.Second, func(ctx context.Context) ([]query.GPUEntry, error) { return db.ListGPUs(ctx, maxGPUs) }),
		history: share(ctx, 10*time.Second, func(ctx context.Context) (history, error) {
			return readHistory(ctx, db, time.Now(), sizeOf(ctx, tracker))
		}),
		recent: share(ctx, 15*time.Second, func(ctx context.Context) (recentUse, error) {
			return readRecentUse(ctx, db, time.Now(), sizeOf(ctx, tracker))
		}),
	}
}

// sizeOf gives the tracker a moment to hear the fleet, so that a large one is not read as a small one.
func sizeOf(ctx context.Context, tracker *live.Tracker) int {
	select {
	case <-tracker.CaughtUp():
	case <-ctx.Done():
	case <-time.After(patience / 2):
	}
	return tracker.Size()
}

// recentUse is the fleet's series over the last day, or over less if its history is shorter.
type recentUse struct {
	span   window
	points []query.SeriesPoint
}

func readRecentUse(ctx context.Context, db *query.DB, now time.Time, gpus int) (r recentUse, err error) {
	r.span, _ = wholeHours(lastDay(now), gpus)
	if r.points, err = readSeries(ctx, db, r.span, subject{}); err != nil || len(r.points) == 0 || gpus > largeFleet {
		return r, err
	}
	if young := youngWindow(r.points[0].Time, now); young.name != r.span.name {
		r.span = young
		r.points, err = readSeries(ctx, db, r.span, subject{})
	}
	return r, err
}

// shared is the result of a read that runs once at a time, and only while somebody asks for it.
type shared[T any] struct {
	ctx   context.Context
	fresh time.Duration
	read  func(context.Context) (T, error)

	mu      sync.Mutex
	value   T
	err     error
	at, due time.Time
	running chan struct{} // closed when the read ends; nil between reads
}

func share[T any](ctx context.Context, fresh time.Duration, read func(context.Context) (T, error)) *shared[T] {
	return &shared[T]{ctx: ctx, fresh: fresh, read: read}
}

// start begins a read if one is due. It returns what to wait for, which is nil if the last result will do meanwhile.
func (s *shared[T]) start() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running == nil && !time.Now().Before(s.due) {
		s.running = make(chan struct{})
		go s.run()
	}
	if time.Since(s.due) < s.fresh {
		return nil
	}
	return s.running
}

func (s *shared[T]) run() {
	ctx, cancel := context.WithTimeout(s.ctx, maxAge/restFactor)
	defer cancel()
	began := time.Now()
	value, err := s.read(ctx)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.value, s.err, s.at = value, err, time.Now()
	s.due = s.at.Add(max(s.fresh, min(restFactor*s.at.Sub(began), maxAge/2)))
	if err != nil && ctx.Err() == nil { // an outage fails fast, and its end should show soon
		s.due = s.at.Add(time.Second)
	}
	close(s.running)
	s.running = nil
}

// get returns the latest result. It waits for a new one only if the last is well out of date, and only until the deadline.
func (s *shared[T]) get(deadline time.Time) (value T, err error) {
	if running := s.start(); running != nil {
		select {
		case <-running:
		case <-time.After(time.Until(deadline)):
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.at) > maxAge {
		return value, errNotYet
	}
	return s.value, s.err
}
