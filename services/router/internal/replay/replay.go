// Package replay runs a trace of requests through the router's deciding code and
// simulated engines, in virtual time. It uses one goroutine, and a seed gives one result.
package replay

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/gpuyard/gpuyard/internal/sim/engine"
	"github.com/gpuyard/gpuyard/internal/sim/traffic"
	"github.com/gpuyard/gpuyard/services/router/internal/decide"
)

// never is the time of something that is not scheduled.
const never = time.Duration(math.MaxInt64)

// Fleet describes the simulated engines and the pace of the trace.
type Fleet struct {
	// Workers is the number of engines.
	Workers int
	// CacheBlocks is the size of each engine's cache, in blocks of traffic.BlockTokens.
	CacheBlocks int
	// BlockTokens is the size of the trace's blocks, if they are smaller than that.
	BlockTokens int
	// Speed divides the trace's timestamps.
	Speed float64
	// Seed breaks ties between engines.
	Seed uint64
}

// Outcome is what became of one request.
type Outcome struct {
	// Index is the request's place in the trace.
	Index        int
	Arrived      time.Duration
	FirstToken   time.Duration
	Finished     time.Duration
	Decision     decide.Decision
	PromptTokens int
	CachedTokens int
}

// worker pairs a simulated engine with the router's view of it.
type worker struct {
	engine  *engine.Engine
	view    *decide.Engine
	stepEnd time.Duration // never while it is idle
}

// simulation is the state of one replay.
type simulation struct {
	fleet    Fleet
	pool     *decide.Pool
	workers  []*worker
	now      time.Duration
	wake     time.Duration // when the pool wants its next Dispatch
	changed  bool          // a first token or a finish has not been acted on
	outcomes []*Outcome
	err      error // the first request that did not fit its engine
}

// Run replays a trace, which must be in order of time. Outcomes come in order of dispatch.
func Run(trace []traffic.Request, policy decide.Policy, fleet Fleet) ([]*Outcome, error) {
	fleet.BlockTokens = cmp.Or(fleet.BlockTokens, traffic.BlockTokens)
	s := &simulation{fleet: fleet, pool: decide.NewPool(policy, fleet.Seed, math.MaxInt), wake: never}
	for id := range fleet.Workers {
		s.addWorker(id)
	}

	for i, request := range trace {
		arrival := request.At(fleet.Speed)
		s.runUntil(arrival)
		s.now = arrival
		s.arrive(i, request)
	}

	s.runUntil(never - 1)
	return s.outcomes, s.err
}

func (s *simulation) addWorker(id int) {
	cacheTokens := min(s.fleet.CacheBlocks, math.MaxInt/traffic.BlockTokens) * traffic.BlockTokens
	w := &worker{engine: engine.New(cacheTokens/s.fleet.BlockTokens, s.fleet.BlockTokens), view: s.pool.Add(id), stepEnd: never}
	w.view.Available = true
	w.view.ReportsCache = true

	cache := w.view.Cache()
	w.engine.OnStored = func(block uint64) { cache.Store(block, s.fleet.BlockTokens) }
	w.engine.OnEvicted = cache.Evict
	s.workers = append(s.workers, w)
}

// runUntil plays every end of a step, and every wake-up of the router, up to a time.
func (s *simulation) runUntil(limit time.Duration) {
	for {
		w := slices.MinFunc(s.workers, func(a, b *worker) int { return int(a.stepEnd - b.stepEnd) })
		next := min(w.stepEnd, s.wake)
		if next > limit {
			return
		}

		s.now = next
		if s.now < w.stepEnd { // the router wakes before any step ends
			s.dispatch()
			continue
		}

		// An engine does not wait for the router: its next step has begun by the time that a token is seen.
		w.engine.EndStep()
		s.step(w)
		if s.changed {
			s.dispatch()
		}
	}
}

// step starts a worker's next step, if it has work.
func (s *simulation) step(w *worker) {
	w.stepEnd = never
	if length := w.engine.Step(); length > 0 {
		w.stepEnd = s.now + length
	}
}

// dispatch shows the pool every engine's load, and lets it release requests.
func (s *simulation) dispatch() {
	for _, w := range s.workers {
		waiting, running, pinned := w.engine.Load()
		w.view.Observe(decide.Load{Waiting: waiting, Running: running, CacheUsed: pinned})
	}

	s.changed = false
	s.wake = s.pool.Dispatch(s.now)
	if s.wake == 0 {
		s.wake = never
	}
}

// arrive submits a request of the trace to the pool.
func (s *simulation) arrive(index int, request traffic.Request) {
	outcome := &Outcome{Index: index, Arrived: s.now, PromptTokens: request.InputTokens}
	routed := &decide.Request{
		Streamed: true,
		Prompt: decide.Prompt{
			Keys:        request.Blocks,
			BlockTokens: s.fleet.BlockTokens,
			Tokens:      request.InputTokens,
			Exact:       true,
		},
	}
	routed.OnRelease = func() {
		outcome.Decision = routed.Decision
		s.outcomes = append(s.outcomes, outcome)
		s.send(request, routed, outcome)
	}

	s.pool.Submit(routed, s.now)
	s.dispatch()
}

// send hands a released request to its engine, and reports its tokens back to the pool.
func (s *simulation) send(request traffic.Request, routed *decide.Request, outcome *Outcome) {
	job := &engine.Request{Blocks: request.Blocks, InputTokens: request.InputTokens, OutputTokens: request.OutputTokens}
	job.OnToken = func() {
		if job.Generated == 1 {
			outcome.FirstToken = s.now
			outcome.CachedTokens = job.CachedTokens
			s.changed = true
			s.pool.FirstToken(routed, s.now)
		}
		if job.Done() {
			outcome.Finished = s.now
			s.changed = true
			s.pool.Finish(routed, true, s.now)
		}
	}

	w := s.workers[routed.Decision.Engine.ID]
	if err := w.engine.Submit(job); err != nil && s.err == nil {
		s.err = fmt.Errorf("request %d: %w; raise --cache-blocks", outcome.Index, err)
	}
	if w.stepEnd == never {
		s.step(w)
	}
}
