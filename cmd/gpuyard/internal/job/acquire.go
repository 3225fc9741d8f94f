package job

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/gpuyard/gpuyard/libs/client"
	"github.com/gpuyard/gpuyard/libs/client/grants"
)

// remindEvery is how often a job that waits in the queue is told again why it waits.
const remindEvery = 5 * time.Minute

// acquire waits for the grant, and sets j.lease. With an error, it returns the status to exit with.
func (j *job) acquire(ctx context.Context) (int, error) {
	j.Request.Wait = j.Wait == nil || *j.Wait > 0
	ctx, cancel := j.withWaitLimit(ctx)
	defer cancel()

	var latest grants.Decision
	var tooOld error
	showProgress := j.showProgress(&latest)
	waiting := func(decision grants.Decision) {
		if decision.Position != 0 && !j.termsChecked {
			if tooOld = j.checkWaiterTerms(ctx); tooOld != nil {
				cancel()
				return
			}
		}

		showProgress(decision)
		if j.Request.Wait {
			j.detachment.accept()
		}
	}

	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		j.lease, err = j.client.Acquire(ctx, j.Request, waiting)
	}()

	if sig := j.waitUnlessStopped(done); sig != nil {
		cancel()
		<-done
		// The grant may have arrived together with the signal.
		if err == nil {
			j.releaseUnused(ctx, "interrupted before the job started")
		}
		return exitSignalled + signalNumber(sig), fmt.Errorf("stopped waiting: %v", sig)
	}

	if tooOld != nil {
		return exitFailed, tooOld
	}
	if err != nil {
		return j.acquireFailure(err, latest)
	}

	grant := j.lease.Grant()
	if err := j.checkTerms(grant); err != nil {
		j.releaseUnused(ctx, "admission ignored the job's model")
		return exitFailed, err
	}

	j.note("granted %s (grant %.12s)", describe(grant), grant.GrantID)
	if j.GPUNumbers && isSlice(grant.GPUs[0]) {
		j.note("warning: a MIG slice has no number, so the job gets its UUID; --gpu picks a whole card")
	}
	return 0, nil
}

// releaseUnused gives back a grant under which nothing has started.
func (j *job) releaseUnused(ctx context.Context, reason string) {
	j.background.begin(context.WithoutCancel(ctx))
	j.release(j.lease, reason, nil)
	j.background.finish(finishTimeout)
}

// checkTerms looks for what an older admission has ignored of the request. Only the model matters enough to fail.
func (j *job) checkTerms(stored grants.Grant) error {
	if j.termsChecked && j.Request.Model == "" {
		return nil
	}
	j.termsChecked = true

	if j.Request.Model != "" && stored.Model == "" {
		return errors.New("admission is too old for --model: have it upgraded, or pick GPUs with --gpu")
	}
	if (j.Request.Name != "" && stored.Name == "") || j.Request.Priority != stored.Priority {
		j.note("warning: admission is too old for --name and --priority; the job takes its usual turn, as %s", j.id)
	}
	return nil
}

// checkWaiterTerms is checkTerms for a job in the queue, which should not learn of it only after its wait.
func (j *job) checkWaiterTerms(ctx context.Context) error {
	if j.Request.Model == "" && j.Request.Name == "" && j.Request.Priority == 0 {
		return nil
	}

	listing, _ := j.client.List(ctx, grants.Query{Node: j.Request.Node}) // It fails only when the wait is over.
	for _, waiter := range listing.Waiters {
		if waiter.Workload == j.Request.Workload {
			return j.checkTerms(waiter)
		}
	}
	return nil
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

// showProgress returns a callback that shows the place in the queue when it changes, and the reason for the wait when
// its cause changes and from time to time. It keeps admission's latest decision in latest.
func (j *job) showProgress(latest *grants.Decision) func(grants.Decision) {
	var explainedAt time.Time
	return func(decision grants.Decision) {
		queued := decision.Position != 0
		wasQueued := latest.Position != 0
		explain := time.Since(explainedAt) > remindEvery || queued != wasQueued || causeIn(decision) != causeIn(*latest)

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

// causeIn returns the part of a waiter's reason that does not change with each measurement.
func causeIn(decision grants.Decision) string {
	cause, _, _ := strings.Cut(decision.Reason, ";")
	return cause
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
