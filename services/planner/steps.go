package planner

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/gpuyard/gpuyard/internal/optional"
	"github.com/gpuyard/gpuyard/libs/client"
	"github.com/gpuyard/gpuyard/libs/client/grants"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/planner/internal/decide"
	"github.com/gpuyard/gpuyard/services/planner/internal/moves"
)

const whyExecuteChanged = "withdrawn, as the planner's --execute has changed"

// advanceMoves takes each unsettled move a step on, and forgets the settled ones that are too old to affect a plan.
func (l *leader) advanceMoves(ctx context.Context, now time.Time) error {
	l.mu.Lock()
	defer l.mu.Unlock()

	window := l.view.window()
	for r := range l.store.All {
		if !r.Settled() {
			if err := l.advanceMove(ctx, *r, now, window); err != nil {
				return err
			}
		} else if now.Sub(r.Ended) > l.Settings.Memory(window) {
			l.store.Drop(r.Migration.MigrationID)
		}
	}

	// A write may also have failed in an executor's call.
	return l.store.Err()
}

// advanceMove takes one move a step on, if it is time to.
func (l *leader) advanceMove(ctx context.Context, r moves.Record, now time.Time, window time.Duration) error {
	switch {
	case len(r.Unsent) > 0:
		return l.publish(ctx, r)

	case r.Scheduled() && r.Migration.Step != events.StepStarted:
		return nil // evacuateIfDue looks after it

	case r.Open():
		reason := l.expiryReason(&r, now, window)
		if reason == "" {
			return nil
		}
		r.Ended = now
		return l.step(ctx, r, events.StepExpired, reason, now)

	case r.Reservation != "" && now.After(l.retryReleaseAt):
		return l.release(ctx, r)

	case r.Migration.Step == events.StepDone:
		return l.measure(ctx, r, now)
	}
	return nil
}

// expiryReason says why an open move should expire, or returns "" if it should stay open.
func (l *leader) expiryReason(r *moves.Record, now time.Time, window time.Duration) string {
	m := &r.Migration

	// Once an executor is at work, only its silence ends the move.
	if m.Step == events.StepStarted {
		if now.Sub(r.Started) > l.MoveTimeout {
			return "the executor did not report within " + l.MoveTimeout.String()
		}
		return ""
	}

	waitingSince, broken := l.groupProgress(r, now)
	switch {
	case m.Advice == l.Execute:
		return whyExecuteChanged
	case l.executors.present(now)[decide.SchedulerOf(m.Workload)]:
		return "withdrawn, as the workload's scheduler places it"
	case m.Advice && r.Proposed.Before(l.tookOver) && now.Sub(l.tookOver) < startWindows*window:
		return ""
	case !m.Advice && now.Sub(waitingSince) > l.ClaimTimeout:
		return "no executor claimed it within " + l.ClaimTimeout.String()
	case broken:
		return "withdrawn, as a move that it was planned with did not happen"
	}

	var unfit string
	l.view.withFleet(func(f *decide.Fleet) { unfit = f.Unfit(m.ToGPUID, now) })
	if unfit != "" {
		return "withdrawn, as the target " + unfit
	}
	return ""
}

// groupProgress looks at the other moves of a move's group. One executor may make them in turn, so the wait for a
// claim runs from the end of the last of them. The group is broken once one has ended without moving its workload.
func (l *leader) groupProgress(r *moves.Record, now time.Time) (waitingSince time.Time, broken bool) {
	waitingSince = r.Proposed
	for _, id := range r.Others {
		other, _ := l.store.Get(id)
		switch {
		case other.Migration.Step == events.StepStarted:
			waitingSince = now
		case other.Moved() && other.Ended.After(waitingSince):
			waitingSince = other.Ended
		case !other.Open() && !other.Moved():
			broken = true
		}
	}
	return waitingSince, broken
}

// step stores a move's next step, and then publishes it.
func (l *leader) step(ctx context.Context, r moves.Record, step events.MigrationStep, detail string, now time.Time) error {
	m := &r.Migration

	// A move's steps keep their order in time, whichever planner's clock dates them.
	at := time.UnixMicro(max(now.UnixMicro(), m.TimeUnixUS+1))
	envelope := l.source.Next(events.TypeMigration, at)
	envelope.Simulated = m.Simulated
	m.Envelope = envelope
	m.Step = step
	m.Detail = optional.UnlessZero(detail)

	// r is a copy that shares its slice with the stored record, which the append must not touch.
	r.Unsent = append(slices.Clip(r.Unsent), *m)
	if err := l.store.Put(ctx, r); err != nil {
		return err
	}

	l.refreshOffers()
	l.metrics.steps.WithLabelValues(string(step), string(m.Cause)).Inc()
	l.Log.Info("move "+string(step), "migration_id", m.MigrationID, "workload", m.Workload,
		"from", m.FromGPUID, "to", m.ToGPUID, "cause", m.Cause, "advice", m.Advice, "detail", detail)

	urgent := m.Cause == events.CauseFault || m.Cause == events.CauseDrain
	if urgent && !r.Open() && !r.Scheduled() {
		l.view.requestRound() // the limit on open moves may have held back the GPU's next workload
	}
	return l.publish(ctx, r)
}

// publish sends a move's unsent steps, and then stores that they are sent.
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
		// Each attempt holds the lock while it waits, so a pause lets other work through while admission is away.
		l.retryReleaseAt = time.Now().Add(2 * admissionTimeout)
		l.Log.Warn("cannot release a reservation; trying again", "migration_id", r.Migration.MigrationID, "error", err)
		return nil
	}

	r.Reservation = ""
	return l.store.Put(ctx, r)
}

// unreserve asks admission to release a move's reservation.
func (l *leader) unreserve(ctx context.Context, r *moves.Record) error {
	ctx, cancel := context.WithTimeout(ctx, admissionTimeout)
	defer cancel()

	err := l.admission.Release(ctx, grants.Release{RequestID: r.Reservation, Reason: "its move has ended"})
	if _, adopted := errors.AsType[*client.Refusal](err); adopted {
		return nil // the moved job has adopted the grant, and keeps it
	}
	return err
}

// measure records what a finished move gained, once the trends after it have come.
func (l *leader) measure(ctx context.Context, r moves.Record, now time.Time) error {
	var after decide.Observed
	var ready bool
	l.view.withFleet(func(f *decide.Fleet) { after, ready = f.After(r.Past(), now) })
	if !ready {
		return nil
	}

	detail := ""
	if r.Before.Overload != nil && after.Overload != nil {
		r.Migration.MeasuredGainPercent = new(100 * (*r.Before.Overload - *after.Overload))
	} else {
		detail = "its GPUs were not measured both before and after it"
	}

	r.Migration.WorkloadAfterPercent = percent(after.Workload)
	return l.step(ctx, r, events.StepMeasured, detail, now)
}

// percent turns a fraction into a percentage. An unknown one stays unknown.
func percent(fraction *float64) *float64 {
	if fraction == nil {
		return nil
	}
	return new(100 * *fraction)
}
