package planner

import (
	"context"
	"errors"
	"time"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/pager"
	"github.com/gpuyard/gpuyard/libs/client/grants"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/planner/internal/decide"
	"github.com/gpuyard/gpuyard/services/planner/internal/moves"
)

// leaseMargin lets a reservation outlast its move's timeouts. It lapses only if no planner comes back.
const leaseMargin = 30 * time.Second

// round plans, and proposes the plan's moves. Advice goes on without admission; real moves wait for it.
func (l *leader) round(ctx context.Context) error {
	listing, err := l.listGrants(ctx)
	if l.Execute {
		if l.Ops.Set("admission", err); err != nil {
			l.Log.Warn("admission does not answer, so nothing moves in this round", "error", err)
			return nil
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.drained = map[string]bool{}
	for _, d := range listing.Drains {
		l.drained[d.GPUID] = true
	}
	began := time.Now()
	plan := l.plan(listing, false)
	l.metrics.round.Observe(time.Since(began).Seconds())
	l.metrics.gpus.Set(float64(plan.GPUs))
	for _, move := range plan.Moves {
		if more, err := l.propose(ctx, move); !more || err != nil {
			return err
		}
	}
	return nil
}

// listGrants asks once, so that a fleet with no admission service costs a round no time.
func (l *leader) listGrants(ctx context.Context) (grants.Listing, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*admissionTimeout)
	defer cancel()
	return pager.Grants(grants.Query{Rooms: true}, func(page grants.Query) (grants.Listing, error) {
		return bus.Request[grants.Listing](ctx, l.Bus, grants.CallList, page)
	})
}

func (l *leader) plan(listing grants.Listing, explain bool) (plan decide.Plan) {
	round := decide.Round{Now: time.Now(), Ledger: listing, Explain: explain}
	for r := range l.store.All {
		if !r.Migration.Advice || !l.Execute { // advice does not hold real moves up
			round.Moves = append(round.Moves, r.Past())
		}
	}
	l.view.with(func(f *decide.Fleet) { plan = f.Plan(round) })
	return plan
}

// propose stores the move, reserves its target and announces it. more is false if the round should stop there.
func (l *leader) propose(ctx context.Context, move decide.Move) (more bool, err error) {
	if l.store.Full() {
		l.Log.Warn("too many moves are remembered to add one: lower history_window_size or max_fleet_migrations", "limit", moves.MaxRecords)
		return false, nil
	}
	r := l.newRecord(move, time.Now())
	if !l.Execute {
		return true, l.step(ctx, r, events.StepProposed, "", r.Proposed)
	}
	// Until it is proposed the record counts as a move that did not happen, whose reservation upkeep releases.
	r.Reservation, r.Ended = events.NewID(), r.Proposed
	if err := l.store.Put(ctx, r); err != nil {
		return false, err
	}
	grant, err := l.reserve(ctx, &r, move)
	if err != nil {
		l.metrics.refused.Inc()
		l.Log.Warn("the target was not reserved, so the move is dropped", "workload", move.Workload, "to", move.To, "error", err)
		return !errors.Is(err, context.DeadlineExceeded), nil
	}
	r.Migration.GrantID, r.Ended = &grant.GrantID, time.Time{}
	if err = l.step(ctx, r, events.StepProposed, "", time.Now()); errors.Is(err, moves.ErrDeposed) {
		if stored, _ := l.store.Get(r.Migration.MigrationID); !stored.Open() {
			_ = l.unreserve(context.WithoutCancel(ctx), &r) // the successor may have released it too early; else it lapses
		}
	}
	return true, err
}

func (l *leader) newRecord(move decide.Move, now time.Time) moves.Record {
	r := moves.Record{Proposed: now, Migration: events.Migration{
		Node: move.FromNode, MigrationID: events.NewID(), Workload: move.Workload, FromGPUID: move.From, ToGPUID: move.To,
		ToNode: move.ToNode, Policy: string(l.Settings.Policy), Cause: move.Cause, Advice: !l.Execute, MemoryBytes: move.Bytes,
		Reason: move.Reason, PredictedGainPercent: percent(move.Gain), PredictedCostSeconds: &move.PauseSeconds,
	}}
	l.view.with(func(f *decide.Fleet) { r.Before = f.Before(move) })
	r.Migration.Simulated, r.Migration.WorkloadBeforePercent = move.Simulated, percent(r.Before.Workload)
	if move.Grant != nil {
		r.FromGrantID = move.Grant.GrantID
	}
	return r
}

func (l *leader) reserve(ctx context.Context, r *moves.Record, move decide.Move) (*grants.Grant, error) {
	request := grants.Request{
		RequestID: r.Reservation, MigrationID: r.Migration.MigrationID, UserName: name, Workload: move.Workload,
		GPUIDs: []string{move.To}, Bytes: move.Bytes, Movable: true, AllowSimulated: move.Simulated,
		LeaseMS: (l.ClaimTimeout + l.MoveTimeout + leaseMargin).Milliseconds(),
	}
	if move.Grant != nil {
		request.UserName, request.Whole = move.Grant.UserName, move.Grant.Whole
	}
	ctx, cancel := context.WithTimeout(ctx, admissionTimeout)
	defer cancel()
	return l.admission.Reserve(ctx, request)
}
