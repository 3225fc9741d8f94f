// Package decide chooses an engine for each request, and the moment to send it.
//
// A Pool holds the engines of one role, their prefix index and a queue. It does
// no I/O and reads no clock: the caller reports what happens, with the time, and
// then calls Dispatch. The gateway does so under a lock and the replay in virtual
// time, so both run the same decisions. A Pool is not safe for concurrent use.
package decide

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/gpuyard/gpuyard/services/router/internal/prefix"
)

const (
	// keptCandidates is how many engines a decision names.
	keptCandidates = 3
	// planDepth is how many waiting requests of one model a pass plans for.
	planDepth = 64
	// matchLife is how long a waiting request's overlaps are used before they are looked up again.
	matchLife = 100 * time.Millisecond
)

// Pool is a set of engines that can stand in for each other, and the requests waiting for them.
type Pool struct {
	policy  Policy
	random  *rand.Rand
	index   *prefix.Index
	engines []*Engine
	queue   []*Request
	pace    pace
	typical float64 // running mean of the uncached tokens of a request
	turn    int     // counts dispatches
	turns   map[*Engine]int
	wake    time.Duration
	crowd   int // requests waiting beside any one, at the start of this pass
	scratch []Candidate
	depth   map[string]int  // by model, the requests held in this pass
	full    map[string]bool // the models whose engines this pass has found full
}

// NewPool returns an empty pool. The seed breaks ties, so replicas should differ in it.
func NewPool(policy Policy, seed uint64, indexBlocks int) *Pool {
	return &Pool{
		policy: policy, random: rand.New(rand.NewPCG(seed, 0)), index: prefix.NewIndex(indexBlocks),
		turns: map[*Engine]int{}, depth: map[string]int{}, full: map[string]bool{},
	}
}

// Add returns a new engine, not yet available.
func (p *Pool) Add(id int) *Engine {
	e := &Engine{ID: id, cache: p.index.Add()}
	p.engines = append(p.engines, e)
	return e
}

// Remove takes an engine out. Its requests in flight must still be finished.
func (p *Pool) Remove(e *Engine) {
	p.engines = slices.DeleteFunc(p.engines, func(other *Engine) bool { return other == e })
	p.index.Remove(e.cache)
	delete(p.turns, e)
}

// Waiting is the length of the queue.
func (p *Pool) Waiting() int { return len(p.queue) }

// IndexBlocks is the number of blocks in the prefix index.
func (p *Pool) IndexBlocks() int { return p.index.Blocks() }

// Submit queues a request. The next Dispatch may release it.
func (p *Pool) Submit(r *Request, now time.Duration) {
	r.Decision, r.state, r.arrived = Decision{}, queued, now
	p.match(r, now)
	p.queue = append(p.queue, r)
}

// FirstToken reports that a request's prefill has ended.
func (p *Pool) FirstToken(r *Request, now time.Duration) {
	if r.state == prefilling {
		p.learn(r.Decision.Engine, r, now)
		r.Decision.Engine.endPrefill(r, now)
	}
}

// Finish reports that a request is over, whether it was still waiting or in
// flight. Served says that the engine took it, and so holds its prompt.
func (p *Pool) Finish(r *Request, served bool, now time.Duration) {
	switch e := r.Decision.Engine; r.state {
	case queued:
		p.queue = slices.DeleteFunc(p.queue, func(other *Request) bool { return other == r })
	case prefilling:
		if served && !r.Streamed { // the whole answer came sooner than its prefill was expected to take
			p.learn(e, r, now)
		}
		e.endPrefill(r, now)
		fallthrough
	case decoding:
		e.inFlight--
		e.context -= r.Prompt.Tokens
		e.cache.Unpin(r.lease, served && (!e.Reports || !r.Prompt.Exact))
	}
	r.state = outside
}

// Dispatch releases the requests that should go now, calling OnRelease for each.
// If some stay, it returns when to call it again at the latest; otherwise 0.
func (p *Pool) Dispatch(now time.Duration) (wake time.Duration) {
	if len(p.queue) == 0 {
		return 0
	}
	for _, e := range p.engines {
		e.settle(now)
		e.pace.fade(now)
		e.planned = 0
	}
	clear(p.depth)
	clear(p.full)
	p.wake, p.crowd = now+matchLife, len(p.queue)-1
	slices.SortStableFunc(p.queue, func(a, b *Request) int { return cmp.Compare(a.due, b.due) })
	p.queue = slices.DeleteFunc(p.queue, func(r *Request) bool { return p.place(r, now) })
	if len(p.queue) == 0 {
		return 0
	}
	return p.wake
}

// place releases a request or plans for it, and reports whether it left the queue.
func (p *Pool) place(r *Request, now time.Duration) bool {
	if p.full[r.Model] && r.Avoid == nil {
		r.Decision.Held = cmp.Or(r.Decision.Held, HoldCapacity)
		return false
	}
	if p.depth[r.Model] >= planDepth && p.mayHold(r, now) {
		r.Decision.Held = cmp.Or(r.Decision.Held, HoldShorter)
		return false
	}
	if now-r.matchedAt >= matchLife {
		p.match(r, now)
	}
	candidates, hold := p.choose(r, now)
	if hold == "" && p.stale(r) {
		p.match(r, now)
		candidates, hold = p.choose(r, now)
	}
	if hold != "" {
		r.Decision.Held = cmp.Or(r.Decision.Held, hold)
		if hold != HoldCapacity {
			p.depth[r.Model]++
		} else if r.Avoid == nil {
			p.full[r.Model] = true
		}
		return false
	}
	p.release(r, candidates, now)
	return true
}

// stale reports whether the index may have changed since the request was matched.
func (p *Pool) stale(r *Request) bool { return r.Decision.Held != "" || r.matchedTurn != p.turn }

// match looks the prompt up, and sets the request's place in the queue.
func (p *Pool) match(r *Request, now time.Duration) {
	r.matched, r.matchedAt, r.matchedTurn = p.index.Match(r.Prompt.Keys, r.matched), now, p.turn
	r.due = r.arrived
	if p.mayHold(r, now) && len(r.matched) > 0 {
		uncached := r.Prompt.Tokens - r.Prompt.overlap(int(slices.Max(r.matched)))
		r.due += duration(patience * float64(uncached) * p.poolPace())
	}
}

// choose scores the engines that could take a request. The best comes first.
func (p *Pool) choose(r *Request, now time.Duration) ([]Candidate, Hold) {
	candidates, full := p.eligible(r)
	if len(candidates) == 0 {
		if full {
			return nil, HoldCapacity
		}
		return nil, ""
	}
	p.policy.score(p, r, candidates, now)
	p.promoteBest(candidates)
	if p.mayHold(r, now) {
		return candidates, p.hold(r, &candidates[0], now)
	}
	return candidates, ""
}

// eligible lists the engines that could take a request, and says if any was left out for being full.
func (p *Pool) eligible(r *Request) (candidates []Candidate, full bool) {
	candidates = p.scratch[:0]
	for _, e := range p.engines {
		if !e.Available || !e.Serves(r.Model) || slices.Contains(r.Avoid, e) {
			continue
		}
		if e.Limit > 0 && e.inFlight >= e.Limit {
			full = true
			continue
		}
		c := Candidate{Engine: e, Requests: e.requests(), Throttled: e.Slowdown > 1, blocks: r.blocksOn(e)}
		c.OverlapTokens = r.Prompt.overlap(c.blocks)
		if !r.Prefilled {
			c.uncached = r.Prompt.Tokens - c.OverlapTokens
		}
		candidates = append(candidates, c)
	}
	p.scratch = candidates
	if suspect := func(c Candidate) bool { return c.Engine.Suspect }; slices.ContainsFunc(candidates, func(c Candidate) bool { return !suspect(c) }) {
		candidates = slices.DeleteFunc(candidates, suspect)
	}
	return candidates, full
}

// promoteBest swaps the lowest score to the front, breaking ties at random.
func (p *Pool) promoteBest(candidates []Candidate) {
	best, ties := 0, 1
	for i := 1; i < len(candidates); i++ {
		switch score := candidates[i].Score; {
		case score < candidates[best].Score:
			best, ties = i, 1
		case score == candidates[best].Score:
			if ties++; p.random.IntN(ties) == 0 {
				best = i
			}
		}
	}
	candidates[0], candidates[best] = candidates[best], candidates[0]
}

func (p *Pool) release(r *Request, candidates []Candidate, now time.Duration) {
	r.state, r.Decision.ReleasedAt = outside, now
	if len(candidates) > 0 {
		p.explain(&r.Decision, candidates)
		e := r.Decision.Engine
		r.uncached = candidates[0].uncached
		r.charged = charge(e, r.uncached)
		r.work = float64(r.charged) * p.enginePace(e)
		p.typical += (float64(r.uncached) - p.typical) / 32
		e.start(r, now)
		p.turn++
		p.turns[e] = p.turn
	}
	r.OnRelease()
}

// explain writes the choice and its runners-up into the decision.
func (p *Pool) explain(d *Decision, candidates []Candidate) {
	chosen := candidates[0]
	d.Engine, d.Eligible, d.Looked = chosen.Engine, len(candidates), p.policy.looks
	d.SelectedBlocks, d.OverlapTokens = chosen.blocks, chosen.OverlapTokens
	for _, c := range candidates {
		d.BestBlocks = max(d.BestBlocks, c.blocks)
	}
	kept := min(keptCandidates, len(candidates))
	for i := 1; i < kept; i++ {
		p.promoteBest(candidates[i:])
	}
	d.Candidates = slices.Clone(candidates[:kept])
}
