package decide

import (
	"math"
	"time"
)

const (
	// initialPace, in milliseconds a token, holds until first tokens have been timed.
	initialPace = 1.0 / 16
	// stepTokens is a batch's fixed cost, as the tokens that could be prefilled in that time.
	stepTokens = 256
	// paceMemory is how many tokens of prefill it takes to forget most of what came before.
	paceMemory = 200_000
	// paceHalfLife lets an engine that was slow, and so got no work, be tried again.
	paceHalfLife = 30 * time.Second
	// priorTokens is how much evidence an engine needs before its own pace counts as much as the pool's.
	priorTokens = 30_000
)

// pace learns how many milliseconds a token of prefill takes.
type pace struct {
	ms, tokens float64
	at         time.Duration
}

func (p *pace) add(ms, tokens float64) {
	keep := math.Exp(-tokens / paceMemory)
	p.ms, p.tokens = p.ms*keep+ms, p.tokens*keep+tokens
}

// fade weakens old evidence. It does the work at most once a second.
func (p *pace) fade(now time.Duration) {
	if age := now - p.at; age > time.Second {
		keep := math.Exp2(-float64(age) / float64(paceHalfLife))
		p.ms, p.tokens, p.at = p.ms*keep, p.tokens*keep, now
	}
}

// perToken blends the evidence with a prior that is worth the given number of tokens.
func (p *pace) perToken(prior, weight float64) float64 {
	return (p.ms + prior*weight) / (p.tokens + weight)
}

func (p *Pool) poolPace() float64 { return p.pace.perToken(initialPace, stepTokens) }

func (p *Pool) enginePace(e *Engine) float64 {
	return e.pace.perToken(p.poolPace(), priorTokens) * e.slowdown()
}

// charge is the tokens that a prefill is worth. One that joins others shares their step.
func charge(e *Engine, uncached int) int {
	if len(e.prefills) > 0 {
		return uncached
	}
	return uncached + stepTokens
}

// learn times a prefill that has just ended, from when the engine was free to start it.
func (p *Pool) learn(e *Engine, r *Request, now time.Duration) {
	if r.Prefilled {
		return
	}
	tokens, began := float64(r.charged), r.Decision.ReleasedAt
	if r.Streamed {
		tokens += float64(e.endEarlier(r))
	}
	if e.prefills[0] == r || e.since > began {
		began = e.since
	}
	// One stall, such as a model's warm-up, must not pass for the engine's speed.
	ms := min(milliseconds(now-began), 8*(tokens+stepTokens)*p.enginePace(e)) / e.slowdown()
	e.pace.add(ms, tokens)
	p.pace.add(ms, tokens)
}
