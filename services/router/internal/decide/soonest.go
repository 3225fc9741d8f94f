package decide

import (
	"math"
	"time"
)

// The default policy prices each engine in milliseconds: the wait for the first
// token there, plus what the request would cost others. Its settings are ratios
// or token counts, turned into time by the learned pace, so that they hold for
// any hardware.

// weights prices the harm that a request does besides its own wait.
type weights struct {
	// recompute is the extra cost of each token that another engine has cached.
	recompute float64
	// stall is the cost of each prefilled token, for each request whose decoding it delays.
	stall float64
	// context is the cost of each prompt token in the batch, all of which slow every step.
	context float64
}

var (
	forFirstToken = weights{recompute: 1, stall: 0.05, context: 0.02}
	// A client that does not stream waits for the last token, so the batch matters more.
	forLastToken = weights{recompute: 6, stall: 0.4, context: 0.05}
)

const (
	// evictionWeight prices a new token that pushes out a block of the pool's usual age.
	evictionWeight = 0.2
	// patience is how many times its own prefill a request lets later, shorter ones go first.
	patience = 2
	// linger is the share of its own prefill that a long prompt waits, to see the rest of its burst.
	linger = 0.003
	// leadTokens is how far before the end of a prefill the next request is sent, so that the engine never waits for the router.
	leadTokens = 192
	// batchTokens is how much short prompts may add up to in one batch when nothing else waits.
	batchTokens = 512
	// maxHold is the longest that the policy keeps a request. It then goes to its best engine, busy or not.
	maxHold = 10 * time.Second
	// lingerTokens is the shortest prefill that lingers.
	lingerTokens = 2048
	// maxBatchTokens is the most that is sent ahead, however long the queue.
	maxBatchTokens = 16384
	// fullCache is the pinned share past which an engine starts to make requests wait for memory.
	fullCache = 0.85
	// fullCacheTokens is the cost of a cache that is wholly pinned.
	fullCacheTokens = 16384
	// jitter is how far scores are blurred when all the load is other routers'.
	jitter = 0.5
)

// survey is what the candidates have in common.
type survey struct {
	weights
	leastUncached int
	// sharers is how many requests will gain from a second copy of the best prefix, going by those that use it now.
	sharers   float64
	victimAge float64
	// foreign is the share of the load that other routers sent.
	foreign float64
}

func takeSurvey(r *Request, candidates []Candidate) survey {
	s := survey{weights: forLastToken, sharers: 1}
	if r.Streamed && !r.Prefilled {
		s.weights = forFirstToken
	}
	best, requests := &candidates[0], 0
	for i := range candidates {
		c := &candidates[i]
		if c.uncached < best.uncached {
			best = c
		}
		requests += c.Requests
		s.foreign += float64(c.Requests - c.Engine.inFlight)
		s.victimAge += float64(c.Engine.cache.VictimAge()) / float64(len(candidates))
	}
	s.leastUncached, s.foreign = best.uncached, s.foreign/float64(max(1, requests))
	if best.blocks > 0 {
		s.sharers = max(1, float64(best.Engine.cache.Users(r.Prompt.Keys[best.blocks-1]))/2)
	}
	return s
}

func scoreSoonest(p *Pool, r *Request, candidates []Candidate, now time.Duration) {
	s, poolPace := takeSurvey(r, candidates), p.poolPace()
	for i := range candidates {
		c := &candidates[i]
		pace := p.enginePace(c.Engine)
		wait := p.expectedWait(c.Engine, pace, now)
		missed := float64(c.uncached-s.leastUncached) / s.sharers
		own := float64(s.leastUncached+stepTokens) + missed
		c.BacklogTokens = int(wait / pace)
		c.Score = wait + own*pace + s.harm(c, own, missed)*poolPace*c.Engine.slowdown()
		if s.foreign > 0 { // replicas see the same engines, and must not all pick the same one
			c.Score *= 1 + jitter*s.foreign*p.random.Float64()
		}
	}
}

// expectedWait is the milliseconds until an engine could start another prefill.
func (p *Pool) expectedWait(e *Engine, pace float64, now time.Duration) float64 {
	backlog, _ := e.backlog(now)
	if backlog < 0 { // the longer that work is overdue, the longer it is likely to go on
		backlog /= -2
	}
	return backlog + e.planned + float64(e.foreign.Waiting)*(p.typical+stepTokens)*pace
}

// harm is what the request would cost others on an engine, in tokens of prefill.
func (s *survey) harm(c *Candidate, own, missed float64) float64 {
	e := c.Engine
	harm := s.recompute*missed + s.stall*own*float64(c.Requests) + s.context*float64(e.context)
	if age := e.cache.VictimAge(); age > 0 {
		harm += evictionWeight * own * math.Min(3, s.victimAge/float64(age))
	}
	if used := e.cacheUsed(); used > fullCache {
		harm += fullCacheTokens * (used - fullCache) / (1 - fullCache)
	}
	return harm
}

// mayHold says whether the policy may keep a request at the router. One that is
// not streamed shows no first token, so it neither waits for one nor is waited for.
func (p *Pool) mayHold(r *Request, now time.Duration) bool {
	return p.policy.holds && r.Streamed && !r.Prefilled && now-r.arrived < maxHold
}

// hold decides whether a request waits for its best engine. An engine prefills
// in order of arrival, so the order can change only while the request is here.
// A held request claims its share of the engine, which later ones in the pass see.
func (p *Pool) hold(r *Request, best *Candidate, now time.Duration) (hold Hold) {
	e := best.Engine
	pace := p.enginePace(e)
	work := float64(best.uncached) * pace
	// With many waiting, large batches gain more than a better order does.
	batch := min(batchTokens*float64(1+p.crowd/len(p.scratch)), maxBatchTokens) * pace
	room := max(leadTokens*pace, batch-work)
	lingerEnd := r.arrived + duration(linger*work)
	switch _, backlog := e.backlog(now); {
	case backlog > room:
		hold, p.wake = HoldPrefill, min(p.wake, now+duration(backlog-room)+time.Microsecond)
	case e.planned > 0:
		hold = HoldShorter
	case best.uncached >= lingerTokens && now < lingerEnd && len(p.scratch) > 1:
		hold, p.wake = HoldBurst, min(p.wake, lingerEnd)
	default:
		return ""
	}
	e.planned += work + stepTokens*pace
	return hold
}
