package job

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/gpuyard/gpuyard/libs/client"
	"github.com/gpuyard/gpuyard/libs/client/grants"
	"github.com/gpuyard/gpuyard/libs/events"
)

// remindEvery is how often a job that waits in the queue is told again why it waits.
const remindEvery = 5 * time.Minute

// acquire waits for the grant, and sets j.lease. With an error, it returns the status to exit with.
func (j *job) acquire(ctx context.Context) (int, error) {
	j.Request.RequestID = events.NewID()
	j.Request.Wait = j.Wait == nil || *j.Wait > 0
	ctx, cancel := j.withWaitLimit(ctx)
	defer cancel()

	var latest grants.Decision
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		j.lease, err = j.client.Acquire(ctx, j.Request, j.showProgress(&latest))
	}()

	if sig := j.waitUnlessStopped(done); sig != nil {
		cancel()
		<-done
		// The grant may have arrived together with the signal.
		if err == nil {
			j.background.begin(context.WithoutCancel(ctx))
			j.release(j.lease, "interrupted before the job started", nil)
			j.background.finish(finishTimeout)
		}
		return exitSignalled + signalNumber(sig), fmt.Errorf("stopped waiting: %v", sig)
	}

	if err != nil {
		return j.acquireFailure(err, latest)
	}
	j.note("granted %s (grant %.12s)", describe(j.lease.Grant()), j.lease.Grant().GrantID)
	return 0, nil
}

// withWaitLimit applies Config.Wait. A job that does not wait in the queue still waits for admission's answer.
func (j *job) withWaitLimit(ctx context.Context) (context.Context, context.CancelFunc) {
	switch {
	case j.Wait == nil:
		return context.WithCancel(ctx)
	case *j.Wait == 0:
		return context.WithTimeout(ctx, answerTimeout)
	}
	return context.WithTimeout(ctx, *j.Wait)
}

// showProgress returns a callback that shows the place in the queue when it changes, and the reason for the wait from
// time to time. It keeps admission's latest decision in latest.
func (j *job) showProgress(latest *grants.Decision) func(grants.Decision) {
	var explainedAt time.Time
	return func(decision grants.Decision) {
		queued := decision.Position != 0
		wasQueued := latest.Position != 0
		explain := time.Since(explainedAt) > remindEvery || queued != wasQueued

		switch {
		case explain && !queued:
			j.note("waiting: %s", decision.Reason)
		case explain:
			j.note("place %d in the queue as %.12s: %s", decision.Position, grants.ID(j.Request.RequestID), decision.Reason)
		case decision.Position != latest.Position:
			j.note("place %d in the queue", decision.Position)
		}

		*latest = decision
		if explain {
			explainedAt = time.Now()
		}
	}
}

// acquireFailure returns the exit status and the message for a request that got no grant.
// The status is exitNoGrant where the same request may succeed later.
func (j *job) acquireFailure(err error, latest grants.Decision) (int, error) {
	if refusal, ok := errors.AsType[*client.Refusal](err); ok {
		if refusal.Cause == grants.NoRoom || refusal.Cause == grants.OverLimit {
			return exitNoGrant, fmt.Errorf("no grant: %w", err)
		}
		return exitFailed, fmt.Errorf("refused: %w", err)
	}

	switch {
	case !errors.Is(err, context.DeadlineExceeded):
		return exitFailed, err
	case latest.Position > 0:
		return exitNoGrant, fmt.Errorf("no grant within %v, at place %d in the queue: %s",
			*j.Wait, latest.Position, latest.Reason)
	}
	return exitNoGrant, fmt.Errorf("no grant: %w", err)
}
