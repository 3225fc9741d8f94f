package decide

import (
	"cmp"
	"slices"
	"time"
)

const (
	// A waiter asks again within slowestPoll. One that does not stops holding others up, and later loses its place.
	quickestPoll  = 100 * time.Millisecond
	slowestPoll   = 2 * time.Second
	waiterAbsent  = 3 * slowestPoll
	waiterGivenUp = time.Minute
)

// rivals returns the waiters that compete with a request for this node. One waiter for any node ties
// all queues together, because two waiters must agree on which of them goes first.
func (b *Book) rivals(name string) (waiters []*Claim) {
	collect := func(n *node) {
		for _, c := range n.Waiters {
			if b.homes[c.GrantID] == n { // else it was granted elsewhere, and this copy is left over
				waiters = append(waiters, c)
			}
		}
	}
	if n := b.nodes[name]; n != nil && name != AnyNode && !b.waiting[b.nodes[AnyNode]] {
		collect(n)
		return waiters
	}
	for n := range b.waiting {
		collect(n)
	}
	return waiters
}

// inTurn sorts waiters: every user's first request, then every user's second, and so on.
// Within a round, whoever has gone longest without being served is first.
func inTurn(waiters []*Claim) []*Claim {
	slices.SortFunc(waiters, func(a, b *Claim) int {
		return cmp.Or(cmp.Compare(a.AskedUnixUS, b.AskedUnixUS), cmp.Compare(a.GrantID, b.GrantID))
	})
	type ticket struct {
		round int
		*Claim
	}
	tickets, rounds := make([]ticket, len(waiters)), map[string]int{}
	for i, c := range waiters {
		tickets[i] = ticket{rounds[c.UserName], c}
		rounds[c.UserName]++
	}
	slices.SortStableFunc(tickets, func(a, b ticket) int {
		return cmp.Or(cmp.Compare(a.round, b.round), cmp.Compare(a.TurnUnixUS, b.TurnUnixUS))
	})
	for i, t := range tickets {
		waiters[i] = t.Claim
	}
	return waiters
}

// served sends the later requests of c's user behind other users' requests. Earlier ones keep their
// turn, so that a user's small jobs never push back the large one that they pass.
func (b *Book) served(c *Claim, now time.Time) {
	for _, w := range b.rivals(c.Node) {
		if w.UserName == c.UserName && w.AskedUnixUS >= c.AskedUnixUS {
			w.TurnUnixUS = now.UnixMicro()
			b.homes[w.GrantID].version++
		}
	}
}

// turn is what the queue holds for one request.
type turn struct {
	position  int
	placement *placement // nil unless it can be granted now
	capped    bool
	yields    bool // it would fit but for those ahead of it
}

// rehearse plays the queue up to c. A waiter ahead that fits takes its memory. One that does not
// holds back the GPUs that it is nearest to getting, which is why a large job is not starved.
func (b *Book) rehearse(c *Claim, now time.Time) turn {
	order := b.rivals(c.Node)
	if !slices.Contains(order, c) {
		order = append(order, c)
	}
	ahead := order[:slices.Index(inTurn(order), c)]
	r := rehearsal{book: b, now: now, before: map[*gpu]offer{}, taken: map[string]int64{}}
	t := turn{position: 1}
	for _, w := range ahead {
		if w.Node == c.Node || w.Node == AnyNode || c.Node == AnyNode {
			t.position++
		}
		if now.Sub(w.heard) < waiterAbsent {
			r.play(w)
		}
	}
	t.placement, t.capped = r.place(c)
	r.undo()
	t.yields = t.placement == nil && !t.capped && len(ahead) > 0 && b.fit(c, now) != nil
	return t
}

type rehearsal struct {
	book   *Book
	now    time.Time
	before map[*gpu]offer
	taken  map[string]int64 // bytes by user
}

func (r *rehearsal) place(c *Claim) (p *placement, capped bool) {
	if r.overCap(c, max(c.Bytes, 1)) {
		return nil, true
	}
	if p = r.book.fit(c, r.now); p != nil && r.overCap(c, p.bytesFor(c)) {
		return nil, true
	}
	return p, false
}

func (r *rehearsal) overCap(c *Claim, each int64) bool {
	limit := r.book.settings.UserCapBytes
	return limit > 0 && c.MigrationID == "" && r.book.held[c.UserName]+r.taken[c.UserName]+each*int64(c.GPUCount) > limit
}

func (r *rehearsal) play(w *Claim) {
	p, capped := r.place(w)
	switch {
	case capped: // it waits for its own user's jobs, and holds up nobody else
	case p != nil:
		bytes := p.bytesFor(w)
		r.taken[w.UserName] += bytes * int64(w.GPUCount)
		r.change(p, func(g *gpu) {
			g.offer = offer{free: g.free - bytes, load: g.load + startingLoad, heldBack: w.Whole}
		})
	default:
		if p = r.book.nearest(w, r.now); p != nil {
			r.change(p, func(g *gpu) { g.heldBack = true })
		}
	}
}

func (r *rehearsal) change(p *placement, change func(*gpu)) {
	for _, g := range p.gpus {
		if _, saved := r.before[g]; !saved {
			r.before[g] = g.offer
		}
		change(g)
	}
}

func (r *rehearsal) undo() {
	for g, offer := range r.before {
		g.offer = offer
	}
}

// pollAfter has the front of the queue ask often, and the back seldom.
func pollAfter(position int) time.Duration {
	return min(quickestPoll*time.Duration(position), slowestPoll)
}
