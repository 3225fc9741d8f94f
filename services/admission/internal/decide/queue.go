package decide

import (
	"cmp"
	"slices"
	"time"
)

const (
	// A waiter is told to ask again after a time between these two.
	fastestPoll = 100 * time.Millisecond
	slowestPoll = 2 * time.Second

	// A waiter that does not ask again first stops holding others up, and later loses its place.
	skipWaiterAfter = 3 * slowestPoll
	dropWaiterAfter = time.Minute
)

// pollAfter has the front of the queue ask often, and the back seldom.
func pollAfter(position int) time.Duration {
	return min(fastestPoll*time.Duration(position), slowestPoll)
}

// compete reports whether requests for these two nodes could want the same GPU.
func compete(nodeA, nodeB string) bool { return nodeA == nodeB || nodeA == AnyNode || nodeB == AnyNode }

// competingWaiters returns the waiters that bear on a request for this node, in no order. One waiter for any node
// ties all queues together, because two waiters must agree on which of them goes first.
func (s *State) competingWaiters(nodeName string) []*Claim {
	var waiters []*Claim
	collect := func(n *node) {
		for _, c := range n.Waiters {
			// A waiter that belongs to another entry was granted there, and this copy is left over.
			if s.nodeOfGrant[c.GrantID] == n {
				waiters = append(waiters, c)
			}
		}
	}

	queuesAreTied := nodeName == AnyNode || s.hasWaiters[s.nodes[AnyNode]]
	if n := s.nodes[nodeName]; n != nil && !queuesAreTied {
		collect(n)
		return waiters
	}
	for n := range s.hasWaiters {
		collect(n)
	}
	return waiters
}

// compareAsked puts the earlier request first.
func compareAsked(a, b *Claim) int {
	return cmp.Or(cmp.Compare(a.AskedUnixUS, b.AskedUnixUS), cmp.Compare(a.GrantID, b.GrantID))
}

// compareOwn orders one user's requests: by priority, and then as they were asked.
func compareOwn(a, b *Claim) int {
	return cmp.Or(cmp.Compare(b.Priority, a.Priority), compareAsked(a, b))
}

// sortByTurn orders waiters in rounds: every user's first request, then every user's second, and so on.
// Within a round, whoever has gone longest without being served is first.
//
// The turns are shared out among users without regard to priority. That only says which request takes a user's turn.
func sortByTurn(waiters []*Claim) {
	slices.SortFunc(waiters, compareAsked)

	type userQueue struct {
		waiters []*Claim
		sinceUS []int64 // their TurnUnixUS
	}
	type turn struct {
		user  *userQueue
		round int // how many turns of that user come before it
	}

	turns := make([]turn, len(waiters))
	users := map[string]*userQueue{}
	for i, c := range waiters {
		user := users[c.UserName]
		if user == nil {
			user = &userQueue{}
			users[c.UserName] = user
		}
		turns[i] = turn{user: user, round: len(user.waiters)}
		user.waiters = append(user.waiters, c)
		user.sinceUS = append(user.sinceUS, c.TurnUnixUS)
	}

	for _, user := range users {
		slices.SortFunc(user.waiters, compareOwn)
		slices.Sort(user.sinceUS)
	}
	slices.SortStableFunc(turns, func(a, b turn) int {
		return cmp.Or(cmp.Compare(a.round, b.round), cmp.Compare(a.user.sinceUS[a.round], b.user.sinceUS[b.round]))
	})

	for i, t := range turns {
		waiters[i] = t.user.waiters[t.round]
	}
}

// endTurn is called when c is granted. The requests of c's user that come after c go behind other users' requests.
// Those before c keep their turn, so that a user's small jobs never push back the large one that they pass.
func (s *State) endTurn(c *Claim, now time.Time) {
	for _, waiter := range s.competingWaiters(c.Node) {
		if waiter.UserName == c.UserName && compareOwn(waiter, c) >= 0 {
			waiter.TurnUnixUS = now.UnixMicro()
			s.nodeOfGrant[waiter.GrantID].version++
		}
	}
}

// queueOutcome is what a request can get once the waiters ahead of it have had their turns.
type queueOutcome struct {
	position       int        // in the queue, from 1
	placement      *placement // nil unless it can be granted now
	overCap        bool       // it would take its user over the cap
	blockedByQueue bool       // it would fit but for those ahead of it
}

// simulateQueue serves the waiters ahead of c in a trial run, sees what is left for c, and undoes the trial.
// Nothing is granted to those waiters: each gets its grant when it next asks.
func (s *State) simulateQueue(c *Claim, now time.Time) queueOutcome {
	queue := s.competingWaiters(c.Node)
	if !slices.Contains(queue, c) {
		queue = append(queue, c)
	}
	sortByTurn(queue)
	ahead := queue[:slices.Index(queue, c)]

	simulation := queueSimulation{
		state:       s,
		now:         now,
		saved:       map[*gpu]availability{},
		takenByUser: map[string]int64{},
	}
	outcome := queueOutcome{position: 1}
	for _, waiter := range ahead {
		if compete(waiter.Node, c.Node) {
			outcome.position++
		}
		if now.Sub(waiter.lastHeard) < skipWaiterAfter {
			simulation.serve(waiter)
		}
	}
	outcome.placement, outcome.overCap = simulation.place(c)
	simulation.undo()

	if outcome.placement == nil && !outcome.overCap && len(ahead) > 0 {
		outcome.blockedByQueue = s.findFit(c, now) != nil
	}
	return outcome
}

// queueSimulation changes the availability of the State's own GPUs, and keeps what undo needs to put them back.
type queueSimulation struct {
	state       *State
	now         time.Time
	saved       map[*gpu]availability
	takenByUser map[string]int64 // bytes
}

// serve gives a waiter its turn. One that fits takes its memory. One that does not fit holds back the GPUs
// that it is nearest to getting, which is why a large job is not starved.
func (q *queueSimulation) serve(waiter *Claim) {
	fit, overCap := q.place(waiter)
	if overCap {
		return // It waits for its own user's jobs, and holds up nobody else.
	}

	if fit == nil {
		if nearest := q.state.findNearestFit(waiter, q.now); nearest != nil {
			for _, g := range nearest.gpus {
				q.save(g)
				g.heldBack = true
			}
		}
		return
	}

	bytes := fit.bytesFor(waiter)
	q.takenByUser[waiter.UserName] += bytes * int64(waiter.GPUCount)
	for _, g := range fit.gpus {
		q.save(g)
		g.free -= bytes
		g.load += assumedLoad
		g.unused = false
		g.heldBack = waiter.Whole || g.Exclusive()
	}
}

// place finds GPUs that can take c at this point of the simulation, within its user's cap.
func (q *queueSimulation) place(c *Claim) (p *placement, overCap bool) {
	if q.exceedsCap(c, c.minBytes()) {
		return nil, true
	}

	// The size of a whole GPU is known only once it is chosen.
	p = q.state.findFit(c, q.now)
	if p != nil && q.exceedsCap(c, p.bytesFor(c)) {
		return nil, true
	}
	return p, false
}

func (q *queueSimulation) exceedsCap(c *Claim, bytesPerGPU int64) bool {
	userCap := q.state.userCapFor(c)
	if userCap <= 0 {
		return false
	}
	held := q.state.heldByUser[c.UserName] + q.takenByUser[c.UserName]
	return held+bytesPerGPU*int64(c.GPUCount) > userCap
}

// save remembers a GPU's availability before the simulation first changes it.
func (q *queueSimulation) save(g *gpu) {
	if _, saved := q.saved[g]; !saved {
		q.saved[g] = g.availability
	}
}

func (q *queueSimulation) undo() {
	for g, original := range q.saved {
		g.availability = original
	}
}

// userCapFor returns the cap that applies to c, or 0 for none.
// A move's reservation is exempt, because the job holds its old grant too while it moves.
func (s *State) userCapFor(c *Claim) int64 {
	if c.MigrationID != "" {
		return 0
	}
	return s.settings.UserCapBytes
}
