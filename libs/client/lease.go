package client

import (
	"context"
	"time"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/retry"
	"github.com/gpuyard/gpuyard/libs/client/grants"
)

const (
	// renewalsPerLease lets several renewals fail before a grant lapses.
	renewalsPerLease = 4
	// maxRenewalPeriod is also the longest that a holder takes to hear of a cancellation.
	maxRenewalPeriod = 5 * time.Second
)

// Lease is a grant that renews itself. It outlasts any outage of NATS or admission: if the grant
// expires meanwhile, the lease asks for it back.
type Lease struct {
	client    *Client
	requestID string
	grant     grants.Grant
	stop      context.CancelFunc
	stopped   chan struct{}
	cancelled chan *Refusal
}

// startLease begins to renew a decision's grant, or returns a Refusal if it has none.
func (c *Client) startLease(requestID string, d grants.Decision) (*Lease, error) {
	grant, err := granted(d, nil)
	if err != nil {
		return nil, err
	}

	ctx, stop := context.WithCancel(context.Background())
	l := &Lease{
		client:    c,
		requestID: requestID,
		grant:     *grant,
		stop:      stop,
		stopped:   make(chan struct{}),
		cancelled: make(chan *Refusal, 1),
	}

	go l.keep(ctx)
	return l, nil
}

// Grant returns the grant as it was given.
func (l *Lease) Grant() grants.Grant { return l.grant }

// Cancelled delivers one Refusal if an operator cancels the grant. The job should then stop.
func (l *Lease) Cancelled() <-chan *Refusal { return l.cancelled }

// Release stops renewing, and gives the memory back. If it fails, the grant lapses.
func (l *Lease) Release(ctx context.Context) error { return l.Finish(ctx, "", nil) }

// Finish is Release with a reason and the job's exit status, for the record.
func (l *Lease) Finish(ctx context.Context, reason string, exitCode *int64) error {
	l.stop()
	<-l.stopped

	return l.client.Release(ctx, grants.Release{
		RequestID: l.requestID,
		GrantID:   l.grant.GrantID,
		Reason:    reason,
		ExitCode:  exitCode,
	})
}

// keep renews the grant until it is released or cancelled, or the connection is closed. It logs each outage once.
func (l *Lease) keep(ctx context.Context) {
	defer close(l.stopped)

	length := time.Duration(l.grant.LeaseMS) * time.Millisecond
	period := min(length/renewalsPerLease, maxRenewalPeriod)
	log := l.client.log.With("grant", l.grant.GrantID)
	failing := false

	for retry.Sleep(ctx, period) && !l.client.bus.Conn().IsClosed() {
		err := l.renew(ctx, max(period, bus.AttemptTimeout))
		cause := causeOf(err)

		switch {
		case cause == grants.Cancelled:
			l.cancelled <- err.(*Refusal) //nolint:errorlint // Renew does not wrap a Refusal
			return
		case cause == grants.Released || ctx.Err() != nil:
			return
		case err != nil && !failing:
			log.Warn("cannot renew the grant; the job goes on", "error", err)
		case err == nil && failing:
			log.Info("renewed the grant again")
		}
		failing = err != nil
	}
}

// renew renews the grant, and asks for it back if admission no longer has it.
func (l *Lease) renew(ctx context.Context, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()

	renewal := grants.Renewal{RequestID: l.requestID, GrantID: l.grant.GrantID}
	_, err := l.client.Renew(ctx, renewal)
	if cause := causeOf(err); cause == grants.Expired || cause == grants.Unknown {
		renewal.Resume = &l.grant
		_, err = l.client.Renew(ctx, renewal)
	}
	return err
}
