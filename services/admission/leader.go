package admission

import (
	"context"
	"sync"
	"time"

	"github.com/gpuyard/gpuyard/internal/fleet/feed"
	"github.com/gpuyard/gpuyard/internal/retry"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/admission/internal/decide"
	"github.com/gpuyard/gpuyard/services/admission/internal/ledger"
)

const (
	sweepPeriod = 250 * time.Millisecond
	// maxSweepGap is the pause between two sweeps above which the process itself must have been stopped.
	maxSweepGap = 3 * time.Second
	// finishTimeout is how long a leader that stops may take to publish its last events.
	finishTimeout = time.Second
)

// lead serves for one term. It begins from the stored ledger and the streams, and keeps nothing for the next.
func (s *service) lead(ctx context.Context, _ uint64) error {
	var l *ledger.Ledger
	open := func() (err error) {
		l, err = s.openLedger(ctx)
		return err
	}
	if retry.Until(ctx, open, s.warn("cannot read the ledger")) != nil {
		return nil //nolint:nilerr // the term is over
	}

	ctx, cancel := context.WithCancel(ctx)
	var background sync.WaitGroup
	defer background.Wait()
	defer cancel()

	// Calls are answered only once the recent measurements are read, or they would be refused for lack of GPUs.
	caughtUp := make(chan struct{})
	background.Go(func() { s.followFleet(ctx, l, caughtUp) })
	background.Go(func() { s.publishEvents(ctx, l) })
	select {
	case <-caughtUp:
	case <-ctx.Done():
		return nil
	}

	stopServing, err := s.serve(ctx, l)
	if err != nil {
		return err
	}
	s.leading.Store(l)

	s.sweepUntilDone(ctx, l)

	s.leading.Store(nil)
	stopServing()
	s.finish(ctx, l)
	return nil
}

func (s *service) openLedger(ctx context.Context) (*ledger.Ledger, error) {
	store, err := ledger.OpenBucket(ctx, s.Bus)
	if err != nil {
		return nil, err
	}

	return ledger.Open(ctx, ledger.Config{
		Settings: s.settings,
		Source:   s.source,
		Store:    store,
		Publish:  s.Bus.Publish,
		Now:      time.Now,
		Log:      s.Log,
	})
}

// followFleet passes measurements, faults and actions to the ledger until ctx ends.
// It closes caughtUp after the recent ones.
func (s *service) followFleet(ctx context.Context, l *ledger.Ledger, caughtUp chan<- struct{}) {
	feed.Follow(ctx, s.Bus, feed.Config{
		Event: func(e events.Event) {
			l.Apply(func(state *decide.State, now time.Time) { state.Observe(e, now) })
		},
		Actions:  true,
		CaughtUp: func() { close(caughtUp) },
	})
}

// publishEvents publishes the ledger's events as they are stored, until ctx ends.
func (s *service) publishEvents(ctx context.Context, l *ledger.Ledger) {
	flush := func() error { return s.flush(ctx, l) }
	for ctx.Err() == nil {
		select {
		case <-l.FlushDue():
			_ = retry.Until(ctx, flush, s.warn("cannot publish; the ledger keeps the events")) // It fails only when ctx ends.
		case <-ctx.Done():
		}
	}
}

// flush publishes the stored events once, and counts and logs them.
func (s *service) flush(ctx context.Context, l *ledger.Ledger) error {
	published, err := l.Flush(ctx)
	for _, e := range published {
		if g, ok := e.(*events.Grant); ok {
			s.metrics.count(g)
			s.Log.Debug(g.Action, "grant", g.GrantID, "workload", g.Workload, "gpus", g.GPUIDs, "reason", g.Reason)
		}
	}
	return err
}

// sweepUntilDone ends leases on time, and stores the changes that no call waits for, until ctx ends.
func (s *service) sweepUntilDone(ctx context.Context, l *ledger.Ledger) {
	var lastSweep time.Time
	var lastWarning string
	retry.Every(ctx, sweepPeriod, func() {
		// Time in which the service could not hear renewals does not count against leases.
		if time.Since(lastSweep) > maxSweepGap || s.Bus.Ready(ctx) != nil {
			l.Apply((*decide.State).ExtendLeases)
		}
		lastSweep = time.Now()
		l.Apply((*decide.State).Sweep)

		err := l.Sync(ctx)
		if err != nil && ctx.Err() == nil && err.Error() != lastWarning {
			lastWarning = err.Error()
			s.Log.Warn("cannot store the ledger; trying again", "error", err)
		}
	})
}

// finish publishes what a stopping leader has stored, so that the events need not wait for the next one.
func (s *service) finish(ctx context.Context, l *ledger.Ledger) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), finishTimeout)
	defer cancel()

	if s.flush(ctx, l) == nil {
		_ = l.Sync(ctx) // If this fails, the next leader repeats the events, and the stream drops the repeats.
	}
}

// warn returns a function that logs a failure with this message.
func (s *service) warn(message string) func(error) {
	return func(err error) { s.Log.Warn(message, "error", err) }
}
