package decide

import (
	"fmt"
	"time"

	"github.com/gpuyard/gpuyard/libs/client/grants"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/libs/schedule"
)

// Acquire grants, queues or refuses a request. A request that is sent again gets the grant or the place that it has.
func (s *State) Acquire(r grants.Request, now time.Time) grants.Decision {
	asked, err := s.newClaim(r, now)
	if err != nil {
		return refusal(grants.Invalid, "%v", err)
	}
	s.inheritFromMovingJob(asked)

	knownAt, c, ending := s.lookup(asked.GrantID)
	switch {
	case ending != nil && ending.final():
		return ending.decision()
	case c == nil:
		c = asked
	case !c.matches(asked):
		return refusal(grants.Invalid,
			"request_id is in use for another request (grant %s): choose a new one at random", c.GrantID)
	case c.State != grants.Queued:
		knownAt.version++ // Storing the entry again proves that no other replica has ended the grant.
		return c.decision()
	}

	c.lastHeard = now
	a := attempt{
		state:         s,
		claim:         c,
		wait:          r.Wait,
		schedule:      r.Schedule,
		now:           now,
		knownAt:       knownAt,
		queued:        c != asked,
		refusedBefore: ending != nil,
	}
	return a.decide()
}

// matches reports whether c is what a request asked for, and not another request with the same id.
func (c *Claim) matches(asked *Claim) bool {
	sameShape := c.UserName == asked.UserName && c.GPUCount == asked.GPUCount && c.Whole == asked.Whole
	sameBytes := c.Bytes == asked.Bytes || (c.Whole && c.Bytes > asked.Bytes) // A whole GPU gives all that it has.
	sameNode := asked.Node == AnyNode || asked.Node == c.Node
	return sameShape && sameBytes && sameNode
}

// attempt is one try at granting a request.
type attempt struct {
	state    *State
	claim    *Claim
	wait     bool             // queue the request if it cannot be granted now
	schedule *schedule.Record // the request's, not yet bound
	now      time.Time

	knownAt       *node // whose entry already has the request, or nil
	queued        bool  // it is there as a waiter
	refusedBefore bool  // it is there as an ending that allows another try
}

func (a attempt) decide() grants.Decision {
	outcome := a.state.simulateQueue(a.claim, a.now)
	var refused *grants.Decision
	if p := outcome.placement; p != nil {
		refused = p.node.checkGrantLimits(a.claim, a.schedule)
		if refused == nil {
			return a.grant(p)
		}
		// A request that may wait can also wait for room in the entry.
		if !a.wait || refused.Cause == Busy {
			return *refused
		}
	}

	if why := a.state.whyNeverFits(a.claim, a.now); why != "" {
		return a.refuse(refusal(grants.NeverFits, "%s", why))
	}

	d := a.state.explainShortage(a.claim, outcome, a.now)
	if !a.wait {
		d.State = grants.Refused
		d.Cause = grants.NoRoom
		return a.refuse(d)
	}

	if refused != nil {
		d.Reason = refused.Reason
	}
	d.State = grants.Queued
	d.Position = outcome.position
	d.RetryMS = pollAfter(outcome.position).Milliseconds()
	return a.enqueue(d)
}

// grant gives the request the GPUs of a placement.
func (a attempt) grant(p *placement) grants.Decision {
	n := p.node

	// The grant is a copy, because the waiter may be in another node's entry, which is stored separately.
	c := new(*a.claim)
	a.state.endTurn(c, a.now)

	c.State = grants.Granted
	c.Node = n.name
	c.Bytes = p.bytesFor(c)
	c.Simulated = n.simulated()
	c.GrantedUnixUS = new(a.now.UnixMicro())
	c.GPUs = nil
	for _, g := range p.gpus {
		c.GPUs = append(c.GPUs, n.address(g.GPU))
	}
	c.bindSchedule(a.schedule)

	first := p.gpus[0]
	reason := fmt.Sprintf("%s was free on %s, at a load of %.0f%%", size(first.free), first.GPUID, first.load)
	n.setBaselines(c, false)
	a.state.addGrant(n, c, reason, a.now)

	if a.knownAt != nil && a.knownAt != n {
		a.state.edit(a.knownAt, func() { a.knownAt.remove(c.GrantID) })
	}
	return c.decision()
}

// entryNode is the node in whose entry the request waits or is refused. An unknown name gets no entry of its own.
func (a attempt) entryNode() *node {
	if a.knownAt != nil {
		return a.knownAt
	}
	if n := a.state.nodes[a.claim.Node]; n != nil {
		return n
	}
	return a.state.nodes[AnyNode]
}

// refuse records a refusal and returns it. A request that is refused again is recorded only once.
func (a attempt) refuse(d grants.Decision) grants.Decision {
	if a.refusedBefore {
		return d
	}

	n := a.entryNode()
	if n.backlogged() {
		return n.busy()
	}
	a.state.end(n, a.claim, Ending{Cause: d.Cause}, d.Reason, a.now)
	return d
}

// enqueue adds the request to the waiters, unless it is among them, and returns d if there is room for it.
func (a attempt) enqueue(d grants.Decision) grants.Decision {
	if a.queued {
		return d
	}

	n := a.entryNode()
	c := a.claim
	if refused := n.checkWaiterLimits(c); refused != nil {
		return *refused
	}

	a.state.edit(n, func() {
		n.remove(c.GrantID)
		n.Waiters = append(n.Waiters, c)
		a.state.addEvent(n, c, events.GrantQueued, d.Reason, a.now)
	})
	return d
}
