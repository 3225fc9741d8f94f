package client

import (
	"cmp"
	"context"
	"errors"
	"os"
	"os/user"
	"strconv"
	"time"

	"github.com/gpuyard/gpuyard/internal/pager"
	"github.com/gpuyard/gpuyard/internal/retry"
	"github.com/gpuyard/gpuyard/libs/client/grants"
	"github.com/gpuyard/gpuyard/libs/events"
)

// leaveTimeout bounds the goodbye of a caller whose context has ended. Without it the request lapses.
const leaveTimeout = 2 * time.Second

// Refusal is the admission service's no. Cause says which kind, and GPUs how much is free where.
type Refusal struct{ grants.Decision }

func (r *Refusal) Error() string { return r.Reason }

// UserName returns the name under which this process asks by default: that of its account, else its uid.
func UserName() string {
	if u, err := user.Current(); err == nil && u.Username != "" {
		return u.Username
	}
	return strconv.Itoa(os.Getuid())
}

// Ask sends a request once, and returns where it stands. Acquire and Reserve are built on it.
func (c *Client) Ask(ctx context.Context, r grants.Request) (grants.Decision, error) {
	r.UserName = cmp.Or(r.UserName, UserName())
	return askAdmission[grants.Decision](ctx, c, grants.CallAcquire, r, nil)
}

// Acquire gets a grant, and renews it until it is released. With r.Wait it waits for its turn until
// ctx ends, and then leaves the queue. An empty request id or user name is filled in.
//
// waiting, if not nil, hears each answer that is no grant yet. While the service is away it hears a position of 0.
func (c *Client) Acquire(ctx context.Context, r grants.Request, waiting func(grants.Decision)) (*Lease, error) {
	r.RequestID, r.UserName = cmp.Or(r.RequestID, events.NewID()), cmp.Or(r.UserName, UserName())
	if waiting == nil {
		waiting = func(grants.Decision) {}
	}
	away := func(err error) {
		waiting(grants.Decision{State: grants.Queued, Reason: "admission does not answer: " + err.Error()})
	}
	for {
		d, err := askAdmission[grants.Decision](ctx, c, grants.CallAcquire, r, away)
		if err == nil && d.State != grants.Queued {
			return c.hold(r.RequestID, d)
		}
		if err == nil {
			if waiting(d); retry.Sleep(ctx, time.Duration(d.RetryMS)*time.Millisecond) {
				continue
			}
			err = ctx.Err()
		}
		c.leave(ctx, grants.Release{RequestID: r.RequestID, Reason: "gave up waiting"})
		return nil, err
	}
}

func (c *Client) leave(ctx context.Context, r grants.Release) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaveTimeout)
	defer cancel()
	// A service that is away has not granted anything, or will let it lapse.
	_, _ = askAdmission[grants.Decision](ctx, c, grants.CallRelease, r, func(error) { cancel() })
}

// Reserve gets a grant now or not at all, and does not renew it: it lapses after r.LeaseMS unless it
// is adopted or renewed. Sending the same r.RequestID again returns the same grant.
func (c *Client) Reserve(ctx context.Context, r grants.Request) (*grants.Grant, error) {
	r.Wait = false
	return granted(c.Ask(ctx, r))
}

// Adopt takes over the reservation for a move, and renews it until it is released. An empty request id is filled in.
func (c *Client) Adopt(ctx context.Context, a grants.Adoption) (*Lease, error) {
	a.RequestID = cmp.Or(a.RequestID, events.NewID())
	d, err := askAdmission[grants.Decision](ctx, c, grants.CallAdopt, a, nil)
	if err != nil {
		c.leave(ctx, grants.Release{RequestID: a.RequestID, GrantID: a.GrantID, Reason: "gave up adopting it"})
		return nil, err
	}
	return c.hold(a.RequestID, d)
}

// Renew starts a grant's lease afresh. A [Lease] calls it for you.
func (c *Client) Renew(ctx context.Context, r grants.Renewal) (*grants.Grant, error) {
	return granted(askAdmission[grants.Decision](ctx, c, grants.CallRenew, r, nil))
}

// Release ends a grant or a wait. One that is already gone is no error; one that another has adopted is a Refusal.
func (c *Client) Release(ctx context.Context, r grants.Release) error {
	d, err := askAdmission[grants.Decision](ctx, c, grants.CallRelease, r, nil)
	if err == nil && (d.Cause == grants.NotHolder || d.Cause == grants.Invalid) {
		return &Refusal{d}
	}
	return err
}

// Cancel takes one of the user's own requests out of the queue. With force, which needs an operator's
// credentials, it ends anybody's request or grant.
func (c *Client) Cancel(ctx context.Context, grantID string, force bool) error {
	call := grants.CallCancel
	if force {
		call = grants.CallForceCancel
	}
	d, err := askAdmission[grants.Decision](ctx, c, call, grants.Cancel{GrantID: grantID, UserName: UserName()}, nil)
	if err == nil && d.Cause != grants.Cancelled {
		return &Refusal{d}
	}
	return err
}

// List returns the grants, the waiters and the drained GPUs. It reads every page.
func (c *Client) List(ctx context.Context, q grants.Query) (all grants.Listing, err error) {
	return pager.Grants(q, func(page grants.Query) (grants.Listing, error) {
		return askAdmission[grants.Listing](ctx, c, grants.CallList, page, nil)
	})
}

// Drain stops new grants on a GPU, or on all of a node's. It needs an operator's credentials.
func (c *Client) Drain(ctx context.Context, r grants.DrainRequest) ([]grants.Room, error) {
	return c.steer(ctx, grants.CallDrain, r)
}

// Undrain lifts a drain or a fault. It needs an operator's credentials.
func (c *Client) Undrain(ctx context.Context, r grants.DrainRequest) ([]grants.Room, error) {
	return c.steer(ctx, grants.CallUndrain, r)
}

func (c *Client) steer(ctx context.Context, call string, r grants.DrainRequest) ([]grants.Room, error) {
	r.UserName = cmp.Or(r.UserName, UserName())
	result, err := askAdmission[grants.DrainResult](ctx, c, call, r, nil)
	if err == nil && result.Refusal != "" {
		err = &Refusal{grants.Decision{State: grants.Refused, Cause: grants.Invalid, Reason: result.Refusal}}
	}
	return result.GPUs, err
}

func granted(d grants.Decision, err error) (*grants.Grant, error) {
	if err == nil && d.Grant == nil {
		err = &Refusal{d}
	}
	return d.Grant, err
}

// causeOf returns the cause of a Refusal, and nothing for any other error.
func causeOf(err error) grants.Cause {
	if refusal, ok := errors.AsType[*Refusal](err); ok {
		return refusal.Cause
	}
	return ""
}
