package decide

import (
	"fmt"
	"math"
	"strings"
	"time"
)

// Policy is a rule for choosing an engine.
type Policy struct {
	Name string

	score func(p *Pool, r *Request, candidates []Candidate, now time.Duration)
	looks bool // it weighs cached prefixes
	holds bool // it keeps requests at the router
}

// policies lists the default first, then the published rules of other routers.
var policies = []Policy{
	{Name: "soonest", score: scoreSoonest, looks: true, holds: true},
	{Name: "round-robin", score: scoreRoundRobin},
	{Name: "least-requests", score: scoreLeastRequests},
	{Name: "sglang", score: scoreSGLang, looks: true},
	{Name: "llm-d", score: scoreLLMD, looks: true},
	{Name: "dynamo", score: scoreDynamo, looks: true},
	{Name: "lmetric", score: scoreLMetric, looks: true},
}

// PolicyNames lists the policies, the default first.
func PolicyNames() (names []string) {
	for _, policy := range policies {
		names = append(names, policy.Name)
	}
	return names
}

// PolicyNamed finds a policy. "default" and "" name the default.
func PolicyNamed(name string) (Policy, error) {
	for i, policy := range policies {
		if policy.Name == name || (i == 0 && (name == "default" || name == "")) {
			return policy, nil
		}
	}
	return Policy{}, fmt.Errorf("unknown policy %q: use default, %s", name, strings.Join(PolicyNames(), ", "))
}

// Looks reports whether the policy weighs cached prefixes.
func (p Policy) Looks() bool { return p.looks }

// scoreRoundRobin prefers the engine that was chosen longest ago, which keeps
// the rotation fair as engines come and go and models share them.
func scoreRoundRobin(p *Pool, _ *Request, candidates []Candidate, _ time.Duration) {
	for i := range candidates {
		turn, used := p.turns[candidates[i].Engine]
		if !used {
			turn = i - len(candidates)
		}
		candidates[i].Score = float64(turn - p.turn)
	}
}

func scoreLeastRequests(_ *Pool, _ *Request, candidates []Candidate, _ time.Duration) {
	for i := range candidates {
		candidates[i].Score = float64(candidates[i].Requests)
	}
}

// scoreSGLang follows the cache, unless the load is lopsided or no engine holds much of the prompt.
func scoreSGLang(p *Pool, r *Request, candidates []Candidate, now time.Duration) {
	least, most, best := math.MaxInt, 0, 0.0
	for _, c := range candidates {
		least, most, best = min(least, c.Requests), max(most, c.Requests), max(best, matchedShare(r, c))
	}
	if lopsided := most-least > 64 && float64(most) > 1.5*float64(least); lopsided || best <= 0.3 {
		scoreLeastRequests(p, r, candidates, now)
		return
	}
	for i, c := range candidates {
		candidates[i].Score = 1 - matchedShare(r, c)
	}
}

// scoreLLMD weighs a short queue, free cache and a matched prefix 2:2:3. The score is the shortfall from 7.
func scoreLLMD(_ *Pool, r *Request, candidates []Candidate, _ time.Duration) {
	least, most := math.MaxInt, 0
	for _, c := range candidates {
		least, most = min(least, c.Engine.waiting()), max(most, c.Engine.waiting())
	}
	for i, c := range candidates {
		queue := float64(c.Engine.waiting()-least) / float64(max(1, most-least))
		candidates[i].Score = 2*queue + 2*c.Engine.cacheUsed() + 3*(1-matchedShare(r, c))
	}
}

// scoreDynamo adds the blocks to prefill to the distinct blocks that would be in use.
func scoreDynamo(_ *Pool, r *Request, candidates []Candidate, _ time.Duration) {
	size := r.Prompt.BlockTokens
	for i := range candidates {
		c := &candidates[i]
		cache, shared := c.Engine.cache, 0
		for shared < c.blocks && cache.Users(r.Prompt.Keys[shared]) > 0 {
			shared++
		}
		c.BacklogTokens = c.Engine.unprefilled()
		inUse := cache.PinnedTokens() + (len(r.Prompt.Keys)-shared)*size
		c.Score = float64(c.BacklogTokens+c.uncached+inUse) / float64(size)
	}
}

// scoreLMetric multiplies the tokens to prefill by the batch size.
func scoreLMetric(_ *Pool, _ *Request, candidates []Candidate, _ time.Duration) {
	for i := range candidates {
		c := &candidates[i]
		c.BacklogTokens = c.Engine.unprefilled()
		c.Score = float64(c.BacklogTokens+c.uncached) * float64(c.Requests+1)
	}
}

func matchedShare(r *Request, c Candidate) float64 {
	return float64(c.blocks) / float64(max(1, len(r.Prompt.Keys)))
}
