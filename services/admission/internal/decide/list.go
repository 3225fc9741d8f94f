package decide

import (
	"time"

	"github.com/gpuyard/gpuyard/libs/client/grants"
)

// pageItems ends a page at the next node. With one full node on top, a page still fits in a NATS message.
const pageItems = 200

// List returns one page of the ledger, in the order of the nodes' names.
func (b *Book) List(q grants.Query, now time.Time) grants.Listing {
	l := grants.Listing{Grants: []grants.Grant{}, Waiters: []grants.Grant{}, Drains: []grants.Drain{}}
	weight := 0
	for _, n := range b.sorted[b.search(q.From):] {
		if q.Node != AnyNode && n.name != q.Node && n.name != AnyNode {
			continue
		}
		if len(l.Grants)+len(l.Waiters)+len(l.Drains)+len(l.Rooms) >= pageItems || weight > maxEventsWeight {
			l.Next = n.name
			break
		}
		weight += n.claimsWeight()
		for _, c := range n.Grants {
			l.Grants = append(l.Grants, c.listed(0))
		}
		l.Waiters = append(l.Waiters, b.waitersOf(n)...)
		l.Drains = append(l.Drains, n.Drains...)
		for i := 0; q.Rooms && i < len(n.gpus); i++ {
			l.Rooms = append(l.Rooms, n.room(n.gpus[i].GPUID, now))
		}
	}
	return l
}

func (b *Book) waitersOf(n *node) (waiters []grants.Grant) {
	if len(n.Waiters) == 0 {
		return nil
	}
	position := 0
	for _, c := range inTurn(b.rivals(n.name)) {
		if c.Node == n.name || c.Node == AnyNode || n.name == AnyNode {
			position++
		}
		if b.homes[c.GrantID] == n {
			waiters = append(waiters, c.listed(position))
		}
	}
	return waiters
}

func (c *Claim) listed(position int) grants.Grant {
	g := c.Grant
	g.Schedule, g.Position = nil, position
	return g
}
