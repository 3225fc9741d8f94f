package planner

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gpuyard/gpuyard/internal/moveapi"
	"github.com/gpuyard/gpuyard/internal/retry"
	"github.com/gpuyard/gpuyard/libs/client"
	"github.com/gpuyard/gpuyard/libs/client/grants"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/planner/internal/decide"
	"github.com/gpuyard/gpuyard/services/planner/internal/moves"
)

const (
	tick             = 100 * time.Millisecond
	admissionTimeout = 3 * time.Second
	adviceWindows    = 10 // how long advice stands
)

// leader is one spell of leadership.
type leader struct {
	*service
	admission *client.Client
	offers    atomic.Pointer[[]moveapi.Move] // what executors may claim; read without the lock

	mu        sync.Mutex
	store     *moves.Store
	drained   map[string]bool // as of the last round
	releaseAt time.Time       // no release is tried before it
}

func (s *service) lead(ctx context.Context, term uint64) error {
	l, err := s.takeOver(ctx, term)
	if err != nil {
		return err
	}
	stop, err := l.serve(ctx)
	if err != nil {
		return err
	}
	defer stop()
	s.metrics.leader.Set(1)
	defer s.metrics.leader.Set(0)
	defer s.Ops.Set("admission", nil)
	for s.view.wake(); retry.Sleep(ctx, tick); {
		if err := l.pass(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (s *service) takeOver(ctx context.Context, term uint64) (*leader, error) {
	store, err := moves.TakeOver(ctx, s.Bus, term)
	if err != nil {
		return nil, err
	}
	l := &leader{service: s, store: store, admission: client.Over(s.Bus, s.Log)}
	l.listOffers()
	return l, nil
}

// pass looks after the stored moves, and plans a round if one is due.
func (l *leader) pass(ctx context.Context) error {
	if err := l.upkeep(ctx, time.Now()); err != nil || !l.view.takeTurn(time.Now()) {
		return err
	}
	return l.round(ctx)
}

func (l *leader) upkeep(ctx context.Context, now time.Time) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	window := l.view.window()
	for r := range l.store.All {
		if !r.Settled() {
			if err := l.tend(ctx, *r, now, window); err != nil {
				return err
			}
		} else if now.Sub(r.Ended) > l.Settings.Memory(window) {
			l.store.Drop(r.Migration.MigrationID)
		}
	}
	return l.store.Err()
}

// tend takes one move a step on, if it is time to.
func (l *leader) tend(ctx context.Context, r moves.Record, now time.Time, window time.Duration) error {
	switch {
	case len(r.Unsent) > 0:
		return l.publish(ctx, r)
	case r.Open():
		if why := l.overdue(&r, now, window); why != "" {
			r.Ended = now
			return l.step(ctx, r, events.StepExpired, why, now)
		}
		return nil
	case r.Reservation != "" && now.After(l.releaseAt):
		return l.release(ctx, r)
	case r.Migration.Step == events.StepDone:
		return l.measure(ctx, r, now)
	}
	return nil
}

// overdue says why an open move should end unmade, or returns "".
func (l *leader) overdue(r *moves.Record, now time.Time, window time.Duration) (why string) {
	m := &r.Migration
	switch {
	case m.Step == events.StepStarted:
		if now.Sub(r.Started) > l.MoveTimeout {
			return "the executor did not report within " + l.MoveTimeout.String()
		}
		return ""
	case m.Advice == l.Execute:
		return "withdrawn, as the planner's --execute has changed"
	case m.Advice && now.Sub(r.Proposed) > adviceWindows*window:
		return "it was advice only"
	case !m.Advice && now.Sub(r.Proposed) > l.ClaimTimeout:
		return "no executor claimed it within " + l.ClaimTimeout.String()
	case l.drained[m.ToGPUID]:
		return "withdrawn, as the target is drained"
	}
	if l.view.with(func(f *decide.Fleet) { why = f.Unfit(m.ToGPUID, now) }); why != "" {
		return "withdrawn, as the target " + why
	}
	return ""
}

// step stores a move's next step, and then publishes it.
func (l *leader) step(ctx context.Context, r moves.Record, step events.MigrationStep, detail string, now time.Time) error {
	m := &r.Migration
	// A move's steps keep their order in time, whichever planner's clock dates them.
	envelope := l.source.Next(events.TypeMigration, time.UnixMicro(max(now.UnixMicro(), m.TimeUnixUS+1)))
	envelope.Simulated = m.Simulated
	m.Envelope, m.Step, m.Detail = envelope, step, optional(detail)
	r.Unsent = append(slices.Clip(r.Unsent), *m)
	if err := l.store.Put(ctx, r); err != nil {
		return err
	}
	l.listOffers()
	l.metrics.steps.WithLabelValues(string(step), string(m.Cause)).Inc()
	l.Log.Info("move "+string(step), "migration_id", m.MigrationID, "workload", m.Workload,
		"from", m.FromGPUID, "to", m.ToGPUID, "cause", m.Cause, "advice", m.Advice, "detail", detail)
	if !r.Open() && (m.Cause == events.CauseFault || m.Cause == events.CauseDrain) {
		l.view.wake() // the next workload may be waiting for this one's place
	}
	return l.publish(ctx, r)
}

func (l *leader) publish(ctx context.Context, r moves.Record) error {
	batch := make([]events.Event, len(r.Unsent))
	for i := range r.Unsent {
		batch[i] = &r.Unsent[i]
	}
	if err := l.Bus.Publish(ctx, batch...); err != nil {
		return err
	}
	r.Unsent = nil
	return l.store.Put(ctx, r)
}

// release frees the target of a move that has ended, or that a crash cut short before it was proposed.
func (l *leader) release(ctx context.Context, r moves.Record) error {
	if err := l.unreserve(ctx, &r); err != nil {
		l.releaseAt = time.Now().Add(2 * admissionTimeout)
		l.Log.Warn("cannot release a reservation; trying again", "migration_id", r.Migration.MigrationID, "error", err)
		return nil
	}
	r.Reservation = ""
	return l.store.Put(ctx, r)
}

func (l *leader) unreserve(ctx context.Context, r *moves.Record) error {
	ctx, cancel := context.WithTimeout(ctx, admissionTimeout)
	defer cancel()
	err := l.admission.Release(ctx, grants.Release{RequestID: r.Reservation, Reason: "its move has ended"})
	if _, adopted := errors.AsType[*client.Refusal](err); adopted {
		return nil // the grant is the job's now
	}
	return err
}

func (l *leader) measure(ctx context.Context, r moves.Record, now time.Time) error {
	var after decide.Observed
	var ready bool
	if l.view.with(func(f *decide.Fleet) { after, ready = f.After(r.Past(), now) }); !ready {
		return nil
	}
	detail := "its GPUs were not measured both before and after it"
	if r.Before.Overload != nil && after.Overload != nil {
		r.Migration.MeasuredGainPercent, detail = new(100*(*r.Before.Overload-*after.Overload)), ""
	}
	r.Migration.WorkloadAfterPercent = percent(after.Workload)
	return l.step(ctx, r, events.StepMeasured, detail, now)
}

func (l *leader) listOffers() {
	offers, open := []moveapi.Move{}, 0
	for r := range l.store.All {
		if r.Open() {
			open++
		}
		if r.Migration.Step == events.StepProposed && !r.Migration.Advice && l.Execute {
			offers = append(offers, r.Offer())
		}
	}
	l.offers.Store(&offers)
	l.metrics.open.Set(float64(open))
}

func optional(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}

func percent(fraction *float64) *float64 {
	if fraction == nil {
		return nil
	}
	return new(100 * *fraction)
}
