package decide

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gpuyard/gpuyard/libs/client/grants"
	"github.com/gpuyard/gpuyard/libs/events"
)

const shortestPrefix = 6

func unknownGrant(id string) grants.Decision {
	return refusal(grants.Unknown, "the ledger has no grant %.40q: gpuyard queue lists those that it has", id)
}

func notHolder(c *Claim) grants.Decision {
	return refusal(grants.NotHolder, "grant %s is held by %s under another request id", c.GrantID, c.Workload)
}

// Renew starts a lease afresh. It revives a lapsed grant, and an expired one if it is asked to and there is room.
func (b *Book) Renew(r grants.Renewal, now time.Time) grants.Decision {
	holder := grants.ID(r.RequestID)
	id := cmp.Or(r.GrantID, holder)
	n, c, ending := b.lookup(id)
	switch {
	case c == nil && r.Resume != nil && (ending == nil || ending.Cause == grants.Expired):
		return b.resume(r, id, now)
	case ending != nil:
		return ending.decision()
	case c == nil || c.State == grants.Queued:
		return unknownGrant(id)
	case c.Holder != holder:
		return notHolder(c)
	}
	if c.heard = now; c.State == grants.Lapsed {
		b.edit(n, func() {
			c.State, c.LapsedUnixUS = grants.Granted, 0
			b.record(n, c, events.GrantRenewed, "renewals have resumed", now)
		})
	}
	return c.decision()
}

// resume grants a running job's GPUs to it again. What its own processes hold counts as room.
func (b *Book) resume(r grants.Renewal, id string, now time.Time) grants.Decision {
	old := r.Resume
	c, err := b.newClaim(grants.Request{
		RequestID: r.RequestID, UserName: old.UserName, Workload: old.Workload, Node: old.Node, GPUIDs: old.GPUIDs(), Bytes: old.Bytes,
		Whole: old.Whole, Movable: old.Movable, AllowSimulated: old.Simulated, LeaseMS: old.LeaseMS, MigrationID: old.MigrationID,
	}, now)
	if err != nil || len(old.GPUs) == 0 || len(id) != len(c.GrantID) || checkText("grant_id", id, maxNameBytes) != nil {
		return refusal(grants.Invalid, "resume must be the grant as it was given: %v", cmp.Or(err, errors.New("its id or its GPUs are missing")))
	}
	n := b.nodes[c.Node]
	if n == nil || !n.fresh(now) || n.admits(c, old.Schedule, len(n.Grants), maxGrantsPerNode) != nil {
		return refusal(grants.NoRoom, "%s cannot take the grant back now", where(c.Node))
	}
	c.GrantID, c.GPUs, c.Adopted = id, nil, old.Adopted
	for _, gpuID := range c.Named {
		g := n.gpu(gpuID)
		if g == nil || !n.retakes(c, g) {
			return refusal(grants.NoRoom, "%s no longer has %s free", gpuID, size(c.Bytes))
		}
		c.GPUs = append(c.GPUs, n.address(g.GPU))
	}
	c.State, c.Simulated, c.GrantedUnixUS = grants.Granted, n.simulated(), new(now.UnixMicro())
	if old.Schedule != nil {
		unbound := *old.Schedule
		unbound.AttemptID, unbound.DeviceOrdinal, unbound.GrantID, unbound.GrantBytes = nil, nil, nil, nil
		if checkSchedule(&unbound, c.Bytes) == nil {
			c.bind(&unbound)
		}
	}
	b.edit(n, func() {
		n.forget(id)
		n.Grants = append(n.Grants, c)
		b.record(n, c, events.GrantGranted, "a running job resumed its expired grant", now)
	})
	return c.decision()
}

func (n *node) retakes(c *Claim, g *gpu) bool {
	used, _ := use(g.GPU, c.GrantID)
	shared := slices.ContainsFunc(n.Grants, func(other *Claim) bool { return other.holds(g.GPUID) && (c.Whole || other.Whole) })
	return g.closed == "" && !shared && n.eligible(c, g.GPU) && g.free+used >= c.Bytes
}

// Adopt hands a move's reservation to the job that moves.
func (b *Book) Adopt(r grants.Adoption, now time.Time) grants.Decision {
	if err := required("request_id", r.RequestID); err != nil {
		return refusal(grants.Invalid, "%v", err)
	}
	holder := grants.ID(r.RequestID)
	n, c, ending := b.lookup(r.GrantID)
	switch {
	case ending != nil:
		return ending.decision()
	case c == nil || c.State == grants.Queued:
		return unknownGrant(r.GrantID)
	case c.Adopted && c.Holder == holder:
		return c.decision()
	case c.Adopted || c.MigrationID == "":
		return notHolder(c)
	}
	if err := checkSchedule(r.Schedule, c.Bytes); err != nil {
		return refusal(grants.Invalid, "%v", err)
	}
	if no := n.admits(c, r.Schedule, 0, 1); no != nil {
		return *no
	}
	b.edit(n, func() {
		c.State, c.Holder, c.Adopted, c.LapsedUnixUS, c.LeaseMS, c.heard = grants.Granted, holder, true, 0, b.settings.Lease.Milliseconds(), now
		c.bind(r.Schedule)
		b.record(n, c, events.GrantAdopted, "the job took over the reservation for its move", now)
	})
	return c.decision()
}

// Release ends a grant for its holder, or takes a waiter out of the queue.
func (b *Book) Release(r grants.Release, now time.Time) grants.Decision {
	holder := grants.ID(r.RequestID)
	id := cmp.Or(r.GrantID, holder)
	n, c, ending := b.lookup(id)
	switch {
	case ending != nil:
		return ending.decision()
	case c == nil:
		return unknownGrant(id)
	case c.Holder != holder:
		return notHolder(c)
	case n.backlogged():
		return n.busy()
	}
	reason := cmp.Or(tidy(r.Reason), "released by its holder")
	if c.State == grants.Queued {
		reason = cmp.Or(tidy(r.Reason), "left the queue") + ": " + b.shortage(c, b.rehearse(c, now), now).Reason
	}
	b.end(n, c, Ending{Cause: grants.Released}, reason, now).ExitCode = r.ExitCode
	return n.Endings[len(n.Endings)-1].decision()
}

// Cancel ends a request by its grant id. Without force it ends only the user's own waiter.
func (b *Book) Cancel(r grants.Cancel, force bool, now time.Time) grants.Decision {
	if err := required("user_name", r.UserName); err != nil {
		return refusal(grants.Invalid, "%v", err)
	}
	id, err := b.complete(r.GrantID)
	if err != nil {
		return refusal(grants.Invalid, "%v", err)
	}
	n, c, ending := b.lookup(id)
	switch {
	case ending != nil:
		return ending.decision()
	case c == nil:
		return unknownGrant(id)
	case !force && c.UserName != r.UserName:
		return refusal(grants.NotHolder, "%s belongs to %s: an operator can cancel it with --force", id, c.UserName)
	case !force && c.State != grants.Queued:
		return refusal(grants.NotHolder, "%s is running: stop the job, or have an operator cancel it with --force", id)
	case n.backlogged():
		return n.busy()
	}
	b.end(n, c, Ending{Cause: grants.Cancelled, By: r.UserName}, "cancelled by "+r.UserName, now)
	return n.Endings[len(n.Endings)-1].decision()
}

// complete turns the beginning of a grant id into the whole.
func (b *Book) complete(prefix string) (string, error) {
	if len(prefix) < shortestPrefix {
		return "", fmt.Errorf("grant id %q is too short: give %d digits or more", prefix, shortestPrefix)
	}
	if b.homes[prefix] != nil {
		return prefix, nil
	}
	found := prefix
	for id := range b.homes {
		if !strings.HasPrefix(id, prefix) {
			continue
		}
		if found != prefix {
			return "", fmt.Errorf("several grants begin with %q: give more digits", prefix)
		}
		found = id
	}
	return found, nil
}
