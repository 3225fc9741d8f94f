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

// reservationMargin lets a reservation outlast its move's timeouts, so that it lapses only if no planner comes back.
const reservationMargin = 30 * time.Second

// round plans, and proposes the plan's moves. Advice goes on without admission; real moves wait for it.
func (l *leader) round(ctx context.Context) error {
	listing, err := l.listGrants(ctx)
	if l.Execute {
		l.Ops.Set("admission", err)
		if err != nil {
			l.Log.Warn("admission does not answer, so nothing moves in this round", "error", err)
			return nil
		}
	}

	l.mu.Lock()
	defer l.mu.Unlock()

	if err := l.reviewAdvice(ctx, listing, time.Now()); err != nil {
		return err
	}

	began := time.Now()
	plan := l.plan(listing, false)
	l.metrics.roundSeconds.Observe(time.Since(began).Seconds())
	l.metrics.gpus.Set(float64(plan.GPUs))

	for _, move := range plan.Moves {
		more, err := l.propose(ctx, move)
		if err != nil || !more {
			return err
		}
	}
	return nil
}

// listGrants asks for each page only once, so that a fleet with no admission service costs a round no time.
func (l *leader) listGrants(ctx context.Context) (grants.Listing, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*admissionTimeout)
	defer cancel()

	asked := time.Now()
	listing, err := pager.Grants(grants.Query{Rooms: true}, func(page grants.Query) (grants.Listing, error) {
		return bus.Request[grants.Listing](ctx, l.Bus, grants.CallList, page)
	})
	if err == nil {
		l.view.observeListing(listing, asked)
	}
	return listing, err
}

// plan decides what to move, and acts on nothing. With explain it also says why each other workload stays.
func (l *leader) plan(listing grants.Listing, explain bool) (plan decide.Plan) {
	round := decide.Round{Now: time.Now(), Ledger: listing, Explain: explain}
	for r := range l.store.All {
		if r.Migration.Advice && l.Execute {
			continue // advice from before --execute was given must not hold up real moves
		}
		round.Moves = append(round.Moves, r.Past())
	}

	l.view.withFleet(func(f *decide.Fleet) { plan = f.Plan(round) })
	return plan
}

// propose stores the move, reserves its target and announces it. more is false if the round should stop there.
func (l *leader) propose(ctx context.Context, move decide.Move) (more bool, err error) {
	if l.store.Full() {
		l.Log.Warn("too many moves are remembered to add one: lower history_window_size or max_fleet_migrations",
			"limit", moves.MaxRecords)
		return false, nil
	}

	r := l.newRecord(move, time.Now())
	if !l.Execute {
		return true, l.step(ctx, r, events.StepProposed, "", r.Proposed)
	}

	// Until it is proposed, the record counts as a move that has ended. So if this planner fails in between, whichever
	// leads next releases the reservation.
	r.Reservation = events.NewID()
	r.Ended = r.Proposed
	if err := l.store.Put(ctx, r); err != nil {
		return false, err
	}

	grant, err := l.reserve(ctx, &r, move)
	if err != nil {
		l.metrics.refused.Inc()
		l.Log.Warn("the target was not reserved, so the move is dropped",
			"workload", move.Workload, "to", move.To, "error", err)

		// A refusal is about this move alone, but if admission is away every other move would wait for it too.
		admissionIsAway := errors.Is(err, context.DeadlineExceeded)
		return !admissionIsAway, nil
	}

	r.Migration.GrantID = &grant.GrantID
	r.Ended = time.Time{}
	err = l.step(ctx, r, events.StepProposed, "", time.Now())
	if errors.Is(err, moves.ErrDeposed) {
		l.releaseIfUnproposed(ctx, &r)
	}
	return true, err
}

// releaseIfUnproposed cleans up after a leader that was deposed between reserving a target and storing the proposal.
// Its successor may have released the reservation before it was made. If this release fails, the reservation lapses.
func (l *leader) releaseIfUnproposed(ctx context.Context, r *moves.Record) {
	stored, _ := l.store.Get(r.Migration.MigrationID)
	if !stored.Open() {
		_ = l.unreserve(context.WithoutCancel(ctx), r)
	}
}

// newRecord turns a planned move into a record that has taken no step yet.
func (l *leader) newRecord(move decide.Move, now time.Time) moves.Record {
	var before decide.Observed
	l.view.withFleet(func(f *decide.Fleet) { before = f.Before(move) })

	r := moves.Record{
		Proposed: now,
		Before:   before,
		Migration: events.Migration{
			Envelope:              events.Envelope{Simulated: move.Simulated},
			Node:                  move.FromNode,
			MigrationID:           events.NewID(),
			Workload:              move.Workload,
			FromGPUID:             move.From,
			ToGPUID:               move.To,
			ToNode:                move.ToNode,
			Policy:                string(l.Settings.Policy),
			Cause:                 move.Cause,
			Advice:                !l.Execute,
			MemoryBytes:           move.Bytes,
			Reason:                move.Reason,
			PredictedGainPercent:  percent(move.Gain),
			PredictedCostSeconds:  &move.PauseSeconds,
			WorkloadBeforePercent: percent(before.Workload),
		},
	}

	if move.Grant != nil {
		r.FromGrantID = move.Grant.GrantID
	}
	return r
}

// reserve asks admission to hold the move's target, on the terms of the workload's present grant if it has one.
func (l *leader) reserve(ctx context.Context, r *moves.Record, move decide.Move) (*grants.Grant, error) {
	request := grants.Request{
		RequestID:      r.Reservation,
		MigrationID:    r.Migration.MigrationID,
		UserName:       serviceName,
		Workload:       move.Workload,
		GPUIDs:         []string{move.To},
		Bytes:          move.Bytes,
		Movable:        true,
		AllowSimulated: move.Simulated,
		LeaseMS:        (l.ClaimTimeout + l.MoveTimeout + reservationMargin).Milliseconds(),
	}
	if move.Grant != nil {
		request.UserName = move.Grant.UserName
		request.Whole = move.Grant.Whole
	}

	ctx, cancel := context.WithTimeout(ctx, admissionTimeout)
	defer cancel()
	return l.admission.Reserve(ctx, request)
}
