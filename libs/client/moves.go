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
	// defaultMovePoll is the pause between listings while no planner answers. Otherwise the planner gives the pause,
	// which is kept between minMovePoll and maxMovePoll.
	defaultMovePoll = 2 * time.Second
	minMovePoll     = 50 * time.Millisecond
	maxMovePoll     = 10 * time.Second

	// claimTimeout is longer than a standby planner takes to take over.
	claimTimeout = 30 * time.Second
	// maxDetailBytes bounds the reason in a report.
	maxDetailBytes = 4096
)

// WatchMoves calls handle once for each unclaimed move that matches, one at a time, until ctx ends.
// It waits through outages of NATS and the planner. A planner that only advises offers no moves.
func (c *Client) WatchMoves(ctx context.Context, filter MoveFilter, handle func(Move)) {
	offered := map[string]bool{} // the moves of the last listing
	var pause time.Duration

	for retry.Sleep(ctx, pause) {
		listing, err := c.listMoves(ctx, filter)
		if err != nil {
			pause = defaultMovePoll
			continue
		}
		pause = min(max(time.Duration(listing.RetryMS)*time.Millisecond, minMovePoll), maxMovePoll)

		listed := make(map[string]bool, len(listing.Moves))
		for _, move := range listing.Moves {
			listed[move.ID] = true
			if !offered[move.ID] && ctx.Err() == nil {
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
	token  string // proves to the planner that a report comes from the claim's holder
}

// ClaimMove takes a move for the named executor. The first claim wins, and the others get ErrMoveGone.
// It tries for 30 seconds if the planner is away. After any error, leave the workload alone.
//
// The planner releases the reservation when the move ends. A job that lives under a grant keeps it with Adopt.
func (c *Client) ClaimMove(ctx context.Context, id, executor string) (*Claim, error) {
	ctx, cancel := context.WithTimeout(ctx, claimTimeout)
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
	report := moveapi.Report{
		ID:     c.Move.ID,
		Token:  c.token,
		Done:   done,
		Detail: detail[:min(len(detail), maxDetailBytes)],
	}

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
