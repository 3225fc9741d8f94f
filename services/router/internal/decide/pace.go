package decide

import (
	"math"
	"time"
)

const (
	// initialPace, in milliseconds a token, is assumed until first tokens have been timed.
	initialPace = 1.0 / 16
	// stepTokens is a batch's fixed cost, as the tokens that could be prefilled in that time.
	stepTokens = 256
	// paceMemory is how many tokens of prefill it takes to forget most of what came before.
	paceMemory = 200_000
	// paceHalfLife lets an engine that was slow, and so got no work, be tried again.
	paceHalfLife = 30 * time.Second
	// priorTokens is how much evidence an engine needs before its own pace counts as much as the pool's.
	priorTokens = 30_000
	// maxOverrun caps a timed prefill at this many times its expected length, so that
	// one stall, such as a model's warm-up, is not taken for the engine's speed.
	maxOverrun = 8
)

// pace learns how many milliseconds a token of prefill takes, from two decaying sums.
type pace struct {
	ms      float64
	tokens  float64
	fadedAt time.Duration
}

// add takes in one timed prefill.
func (p *pace) add(ms, tokens float64) {
	keep := math.Exp(-tokens / paceMemory)
	p.ms = p.ms*keep + ms
	p.tokens = p.tokens*keep + tokens
}

// fade weakens old evidence. It does the work at most once a second.
func (p *pace) fade(now time.Duration) {
	if age := now - p.fadedAt; age > time.Second {
		keep := math.Exp2(-float64(age) / float64(paceHalfLife))
		p.ms *= keep
		p.tokens *= keep
		p.fadedAt = now
	}
}

// perToken blends the evidence with a prior, whose weight is a number of tokens.
func (p *pace) perToken(prior, weight float64) float64 {
	return (p.ms + prior*weight) / (p.tokens + weight)
}

// poolPace is the milliseconds that a token of prefill takes on a typical engine of the pool.
func (p *Pool) poolPace() float64 { return p.pace.perToken(initialPace, stepTokens) }

// enginePace is the milliseconds that a token of prefill takes on one engine.
func (p *Pool) enginePace(e *Engine) float64 {
	return e.pace.perToken(p.poolPace(), priorTokens) * e.slowdown()
}

// chargedTokens is the cost of a prefill in tokens. Only one that starts a batch pays the batch's fixed cost.
func chargedTokens(e *Engine, uncached int) int {
	if len(e.prefills) > 0 {
		return uncached
	}
	return uncached + stepTokens
}

// learnPace times a prefill that has just ended, from when the engine was free to start it.
func (p *Pool) learnPace(e *Engine, r *Request, now time.Duration) {
	if r.Prefilled {
		return
	}

	tokens := float64(r.charged)
	if r.Streamed {
		tokens += float64(e.endEarlierPrefills(r))
	}

	began := r.Decision.ReleasedAt
	if e.prefills[0] == r || e.prefillStart > began {
		began = e.prefillStart
	}

	longest := maxOverrun * (tokens + stepTokens) * p.enginePace(e)
	ms := min(milliseconds(now-began), longest) / e.slowdown()
	e.pace.add(ms, tokens)
	p.pace.add(ms, tokens)
}
