package producer

import (
	"context"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/gpuyard/gpuyard/internal/retry"
)

// Every node measures at the same instants, the multiples of its interval since 1970, and dates the measurement with the
// instant. The database packs samples that share their times. Only the publishing is spread out.

const (
	// maxLateness bounds how long after its instant a reading may end and still bear it. So does a quarter of the interval.
	maxLateness = 2 * time.Second
	// maxStagger bounds how long after its instant a measurement is published. So does half of the interval.
	maxStagger = 5 * time.Second
)

// schedule says when one node measures and publishes. Its spans go by the monotonic clock, so a step of the wall clock
// neither stops the ticks nor counts as measured time.
type schedule struct {
	interval time.Duration
	stagger  time.Duration

	instant   time.Time // of the present tick; zero for the first, which does not wait for one
	lastStamp time.Time
}

func newSchedule(node string, interval time.Duration) *schedule {
	spread := min(interval/2, maxStagger)
	return &schedule{
		interval: interval,
		stagger:  time.Duration(xxh3.HashString(node) % uint64(spread)),
	}
}

// awaitTick waits for the next instant, and reports false if ctx ends first. Those that a slow tick has missed are skipped.
func (s *schedule) awaitTick(ctx context.Context) bool {
	now := time.Now()
	s.instant = s.nextInstant(now)
	return retry.Sleep(ctx, s.instant.Sub(now))
}

// nextInstant returns the first instant from now that is at least half an interval after the last stamp.
// A shorter span would make rates noisy, and the measurement stale before the next.
func (s *schedule) nextInstant(now time.Time) time.Time {
	earliest := now.Add(max(s.interval/2-now.Sub(s.lastStamp), 0))
	return earliest.Add(s.interval - time.Duration(earliest.UnixNano())%s.interval)
}

// stamp returns the time of a reading that ends now, and the span that it covers. The time is the tick's instant if the
// wall clock has only just passed that. After a slow driver, a suspend or a step of the clock, it is now.
func (s *schedule) stamp(now time.Time) (at time.Time, span time.Duration) {
	at = now
	lateness := now.Round(0).Sub(s.instant) // Round(0) makes it go by the wall clock
	if lateness >= 0 && lateness <= min(s.interval/4, maxLateness) {
		at = now.Add(-lateness)
	}

	// A late tick covers all the time since the last one, up to a limit that keeps a suspend from being counted.
	span = s.interval
	if !s.lastStamp.IsZero() {
		span = min(at.Sub(s.lastStamp), s.interval+time.Minute)
	}

	s.lastStamp = at
	return at, max(span, time.Millisecond)
}

// awaitTurn waits until it is this node's turn to publish, or ctx ends. The first tick has no instant, and does not wait.
func (s *schedule) awaitTurn(ctx context.Context) {
	if wait := time.Until(s.instant.Add(s.stagger)); wait > 0 {
		retry.Sleep(ctx, wait)
	}
}
