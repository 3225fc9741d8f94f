package client

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/moveapi"
	"github.com/gpuyard/gpuyard/internal/retry"
	"github.com/gpuyard/gpuyard/libs/events"
)

// Move is a move that the planner has proposed, and whose target it has reserved. Its fields are ID, Workload,
// Node, FromGPUID, ToNode, ToGPUID, GrantID, FromGrantID, MemoryBytes, Cause, Reason and Simulated.
type Move = moveapi.Move

// MoveFilter selects moves by Workload, or by the Node that they leave. An empty field matches all.
type MoveFilter = moveapi.Filter

// ErrMoveGone is wrapped by the error for a move that another executor has claimed, or that has ended.
var ErrMoveGone = errors.New("the move is gone")

const (
	movePoll = 2 * time.Second // until a planner says otherwise
	// claimPatience outlasts a standby's takeover.
	claimPatience = 30 * time.Second
)

// WatchMoves calls handle once for each unclaimed move that matches, one at a time, until ctx ends.
// It waits through outages of NATS and the planner. A planner that only advises offers no moves.
func (c *Client) WatchMoves(ctx context.Context, filter MoveFilter, handle func(Move)) {
	offered := map[string]bool{}
	for pause := time.Duration(0); retry.Sleep(ctx, pause); {
		listing, err := c.listMoves(ctx, filter)
		if pause = movePoll; err != nil {
			continue
		}
		pause = min(max(time.Duration(listing.RetryMS)*time.Millisecond, 50*time.Millisecond), 10*time.Second)
		listed := make(map[string]bool, len(listing.Moves))
		for _, move := range listing.Moves {
			if listed[move.ID] = true; !offered[move.ID] && ctx.Err() == nil {
				handle(move)
			}
		}
		offered = listed
	}
}

// Claim is the sole right to carry out a move. End it with Done or Fail.
type Claim struct {
	Move Move

	client *Client
	token  string
}

// ClaimMove takes a move for the named executor. The first claim wins, and the others get ErrMoveGone.
// It tries for 30 seconds if the planner is away. After any error, leave the workload alone.
//
// The planner releases the reservation when the move ends. A job that lives under a grant keeps it with Adopt.
func (c *Client) ClaimMove(ctx context.Context, id, executor string) (*Claim, error) {
	ctx, cancel := context.WithTimeout(ctx, claimPatience)
	defer cancel()
	token := events.NewID()
	move, err := askPlanner(ctx, c, moveapi.CallClaim, moveapi.Claim{ID: id, Executor: executor, Token: token})
	if err != nil {
		return nil, fmt.Errorf("claim move %s: %w", id, err)
	}
	return &Claim{Move: move, client: c, token: token}, nil
}

// Done reports that the workload runs on the target. It tries until a planner has stored that, or ctx ends.
func (c *Claim) Done(ctx context.Context) error { return c.report(ctx, true, "") }

// Fail reports that the workload did not move, and why. It tries until a planner has stored that, or ctx ends.
func (c *Claim) Fail(ctx context.Context, why string) error { return c.report(ctx, false, why) }

func (c *Claim) report(ctx context.Context, done bool, detail string) error {
	const longest = 4096
	report := moveapi.Report{ID: c.Move.ID, Token: c.token, Done: done, Detail: detail[:min(len(detail), longest)]}
	if _, err := askPlanner(ctx, c.client, moveapi.CallReport, report); err != nil {
		return fmt.Errorf("report on move %s: %w", c.Move.ID, err)
	}
	return nil
}

// askPlanner repeats a call on one move until the planner takes or refuses it, or ctx ends.
func askPlanner[Args any](ctx context.Context, c *Client, call string, args Args) (Move, error) {
	isGone := func(err error) bool { return bus.IsRefusal(err, moveapi.CodeGone) }

	move, err := bus.RequestWithRetry[Move](ctx, c.bus, call, args, bus.Retry{Final: isGone})
	if isGone(err) {
		return move, fmt.Errorf("%w: %s", ErrMoveGone, err.Error())
	}
	return move, err
}

// listMoves asks once, since WatchMoves will soon ask again.
func (c *Client) listMoves(ctx context.Context, filter MoveFilter) (moveapi.Listing, error) {
	ctx, cancel := context.WithTimeout(ctx, bus.AttemptTimeout)
	defer cancel()
	return bus.Request[moveapi.Listing](ctx, c.bus, moveapi.CallList, filter)
}
