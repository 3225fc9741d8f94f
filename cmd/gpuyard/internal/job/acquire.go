package job

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/gpuyard/gpuyard/libs/client"
	"github.com/gpuyard/gpuyard/libs/client/grants"
	"github.com/gpuyard/gpuyard/libs/events"
)

// remindEvery is how often a waiter whose place has not changed is told why it still waits.
const remindEvery = 5 * time.Minute

// acquire waits for the grant. It fails with the status to exit with.
func (j *job) acquire(ctx context.Context) (int, error) {
	j.Request.RequestID, j.Request.Wait = events.NewID(), j.Wait == nil || *j.Wait > 0
	ctx, cancel := j.patience(ctx)
	defer cancel()
	var last grants.Decision
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		j.lease, err = j.client.Acquire(ctx, j.Request, j.progress(&last))
	}()
	if s := j.interruptible(done); s != nil {
		cancel()
		if <-done; err == nil {
			j.errands.begin(context.WithoutCancel(ctx))
			j.release(j.lease, "interrupted before the job started", nil)
			j.errands.finish(farewellTimeout)
		}
		return exitSignalled + number(s), fmt.Errorf("stopped waiting: %v", s)
	}
	if err != nil {
		return j.failure(err, last)
	}
	j.note("granted %s (grant %.12s)", describe(j.lease.Grant()), j.lease.Grant().GrantID)
	return 0, nil
}

func (j *job) patience(ctx context.Context) (context.Context, context.CancelFunc) {
	switch {
	case j.Wait == nil:
		return context.WithCancel(ctx)
	case *j.Wait == 0:
		return context.WithTimeout(ctx, answerTimeout)
	}
	return context.WithTimeout(ctx, *j.Wait)
}

// interruptible waits for done while no command runs. It returns early with a signal that asks for an end.
func (j *job) interruptible(done <-chan struct{}) os.Signal {
	for {
		select {
		case <-done:
			return nil
		case s := <-j.signals.caught:
			if ends(s) {
				j.stopping = true
				return s
			}
		}
	}
}

// progress shows the place in the queue when it changes, and keeps the latest answer in last.
func (j *job) progress(last *grants.Decision) func(grants.Decision) {
	var told time.Time
	return func(d grants.Decision) {
		explain := time.Since(told) > remindEvery || (d.Position == 0) != (last.Position == 0)
		switch {
		case explain && d.Position == 0:
			j.note("waiting: %s", d.Reason)
		case explain:
			j.note("place %d in the queue as %.12s: %s", d.Position, grants.ID(j.Request.RequestID), d.Reason)
		case d.Position != last.Position:
			j.note("place %d in the queue", d.Position)
		}
		if *last = d; explain {
			told = time.Now()
		}
	}
}

func (j *job) failure(err error, last grants.Decision) (int, error) {
	if refusal, ok := errors.AsType[*client.Refusal](err); ok {
		if refusal.Cause == grants.NoRoom || refusal.Cause == grants.OverLimit {
			return exitNoGrant, fmt.Errorf("no grant: %w", err)
		}
		return exitFailed, fmt.Errorf("refused: %w", err)
	}
	switch {
	case !errors.Is(err, context.DeadlineExceeded):
		return exitFailed, err
	case last.Position > 0:
		return exitNoGrant, fmt.Errorf("no grant within %v, at place %d in the queue: %s", *j.Wait, last.Position, last.Reason)
	}
	return exitNoGrant, fmt.Errorf("no grant: %w", err)
}
