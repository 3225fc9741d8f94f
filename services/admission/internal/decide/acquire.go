package decide

import (
	"fmt"
	"time"

	"github.com/gpuyard/gpuyard/libs/client/grants"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/libs/schedule"
)

// Acquire grants, queues or refuses a request. Sent again, a request gets the grant or the place that it has.
func (b *Book) Acquire(r grants.Request, now time.Time) grants.Decision {
	asked, err := b.newClaim(r, now)
	if err != nil {
		return refusal(grants.Invalid, "%v", err)
	}
	home, c, ending := b.lookup(asked.GrantID)
	switch {
	case ending != nil && ending.final():
		return ending.decision()
	case c == nil:
		c = asked
	case !c.answers(asked):
		return refusal(grants.Invalid, "request_id is in use for another request (grant %s): choose a new one at random", c.GrantID)
	case c.State != grants.Queued:
		home.version++ // storing the entry again proves that no other replica has ended the grant
		return c.decision()
	}
	c.heard = now
	a := attempt{book: b, claim: c, home: home, queued: c != asked, refusedBefore: ending != nil, now: now}
	return a.decide(r.Wait, r.Schedule)
}

// answers says whether c is what the request asked for, and not another's with the same id.
func (c *Claim) answers(asked *Claim) bool {
	return c.UserName == asked.UserName && c.GPUCount == asked.GPUCount && c.Whole == asked.Whole &&
		(c.Bytes == asked.Bytes || c.Whole && c.Bytes > asked.Bytes) && (asked.Node == AnyNode || asked.Node == c.Node)
}

// attempt is one try at granting a request.
type attempt struct {
	book          *Book
	claim         *Claim
	home          *node // the entry that knows the request, if one does
	queued        bool
	refusedBefore bool
	now           time.Time
}

func (a attempt) decide(wait bool, unbound *schedule.Record) grants.Decision {
	b, c := a.book, a.claim
	t := b.rehearse(c, a.now)
	if p := t.placement; p != nil {
		no := p.node.admits(c, unbound, len(p.node.Grants), maxGrantsPerNode)
		if no == nil {
			return a.grant(p, unbound)
		}
		if !wait || no.Cause == Busy {
			return *no
		}
	}
	if why := b.neverFits(c, a.now); why != "" {
		return a.refuse(refusal(grants.NeverFits, "%s", why))
	}
	d := b.shortage(c, t, a.now)
	if !wait {
		d.State, d.Cause = grants.Refused, grants.NoRoom
		return a.refuse(d)
	}
	d.State, d.Position, d.RetryMS = grants.Queued, t.position, pollAfter(t.position).Milliseconds()
	return a.enqueue(d)
}

func (a attempt) grant(p *placement, unbound *schedule.Record) grants.Decision {
	b, n, c := a.book, p.node, new(*a.claim)
	b.served(c, a.now)
	c.State, c.Node, c.Bytes, c.Simulated, c.GrantedUnixUS = grants.Granted, n.name, p.bytesFor(c), n.simulated(), new(a.now.UnixMicro())
	c.GPUs = nil
	for _, g := range p.gpus {
		c.GPUs = append(c.GPUs, n.address(g.GPU))
	}
	c.bind(unbound)
	reason := fmt.Sprintf("%s was free on %s, at a load of %.0f%%", size(p.gpus[0].free), p.gpus[0].GPUID, p.gpus[0].load)
	b.edit(n, func() {
		n.forget(c.GrantID)
		n.Grants = append(n.Grants, c)
		b.record(n, c, events.GrantGranted, reason, a.now)
	})
	a.leaveHomeFor(n)
	return c.decision()
}

func (a attempt) leaveHomeFor(n *node) {
	if a.home != nil && a.home != n {
		a.book.edit(a.home, func() { a.home.forget(a.claim.GrantID) })
	}
}

// entry is where the request waits or is refused. A name that no node has gets no entry of its own.
func (a attempt) entry() *node {
	if a.home != nil {
		return a.home
	}
	if n := a.book.nodes[a.claim.Node]; n != nil {
		return n
	}
	return a.book.nodes[AnyNode]
}

func (a attempt) refuse(d grants.Decision) grants.Decision {
	if a.refusedBefore {
		return d // a repeated request is one refusal
	}
	n := a.entry()
	if n.backlogged() {
		return n.busy()
	}
	a.book.end(n, a.claim, Ending{Cause: d.Cause}, d.Reason, a.now)
	return d
}

func (a attempt) enqueue(d grants.Decision) grants.Decision {
	if a.queued {
		return d
	}
	n, c := a.entry(), a.claim
	if no := n.admits(c, c.Schedule, len(n.Waiters), maxWaitersPerNode); no != nil {
		return *no
	}
	a.book.edit(n, func() {
		n.forget(c.GrantID)
		n.Waiters = append(n.Waiters, c)
		a.book.record(n, c, events.GrantQueued, d.Reason, a.now)
	})
	return d
}
