package decide

import (
	"time"

	"github.com/gpuyard/gpuyard/services/router/internal/prefix"
)

// Prompt is what a policy may know of a request's input.
type Prompt struct {
	Keys        []prefix.Key
	BlockTokens int
	Tokens      int
	// Exact says that the keys are the ones that engines' cache reports use.
	Exact bool
}

// Request is one request's passage through a pool. The caller fills in the
// first group of fields, and reads Decision once the pool has released it.
type Request struct {
	Model  string
	Prompt Prompt
	// Streamed says that the caller will see the first token and call FirstToken.
	Streamed bool
	// Prefilled says that the engine is handed the prompt's KV cache and computes none of it.
	Prefilled bool
	// Avoid lists engines that have already failed this request.
	Avoid []*Engine
	// OnRelease is called from Dispatch when the request leaves the queue. It must not call the pool.
	OnRelease func()

	Decision Decision

	state       state
	arrived     time.Duration
	due         time.Duration // the queue's order
	matched     []int32       // leading blocks held, by cache position
	matchedAt   time.Duration
	matchedTurn int
	uncached    int
	charged     int     // uncached, and the fixed cost if it started a batch
	work        float64 // milliseconds of prefill expected on the chosen engine
	lease       prefix.Lease
}

type state int

const (
	outside state = iota
	queued
	prefilling
	decoding
)

// Hold is why a request waited in the router's queue.
type Hold string

// The reasons to wait.
const (
	HoldPrefill  Hold = "prefill"  // its best engine was still prefilling
	HoldShorter  Hold = "shorter"  // shorter prompts went first
	HoldBurst    Hold = "burst"    // it paused in case shorter prompts were arriving with it
	HoldCapacity Hold = "capacity" // every engine had its limit of requests
)

// Decision is where a request went, and why.
type Decision struct {
	// Engine is nil if no engine could take the request.
	Engine *Engine
	// Held is empty if the request did not wait.
	Held       Hold
	ReleasedAt time.Duration
	// Looked says that the policy weighs cached prefixes.
	Looked                     bool
	SelectedBlocks, BestBlocks int
	OverlapTokens              int
	// Candidates holds the chosen engine, then the next best.
	Candidates []Candidate
	// Eligible is how many engines there were to choose from.
	Eligible int
}

// Candidate is an engine as it looked to the policy.
type Candidate struct {
	Engine *Engine
	// Score is lower for a better engine. Its unit depends on the policy.
	Score         float64
	OverlapTokens int
	// Requests counts running and waiting requests, other routers' included.
	Requests int
	// BacklogTokens is the prefill that the engine had yet to do.
	BacklogTokens int
	Throttled     bool

	blocks   int
	uncached int
}

// blocksOn is how many leading blocks of the prompt an engine held at the last match.
func (r *Request) blocksOn(e *Engine) int {
	if position := e.cache.Position(); position < len(r.matched) {
		return int(r.matched[position])
	}
	return 0
}

// overlap turns blocks into tokens. An engine always computes the last token.
func (p Prompt) overlap(blocks int) int { return max(0, min(blocks*p.BlockTokens, p.Tokens-1)) }
