// Package replay runs a trace of requests through the router's deciding code and
// simulated engines, in virtual time.
package replay

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/gpuyard/gpuyard/internal/sim/engine"
	"github.com/gpuyard/gpuyard/internal/sim/traffic"
	"github.com/gpuyard/gpuyard/services/router/internal/decide"
)

const never = time.Duration(math.MaxInt64)

// Fleet describes the simulated engines and the pace of the trace.
type Fleet struct {
	Workers, CacheBlocks int
	// Speed divides the trace's timestamps.
	Speed float64
	Seed  uint64
}

// Outcome is what became of one request.
type Outcome struct {
	// Index is the request's place in the trace.
	Index                         int
	Arrived, FirstToken, Finished time.Duration
	Decision                      decide.Decision
	PromptTokens, CachedTokens    int
}

type worker struct {
	model   *engine.Engine
	view    *decide.Engine
	stepEnd time.Duration
}

type simulation struct {
	pool     *decide.Pool
	workers  []*worker
	now      time.Duration
	wake     time.Duration
	changed  bool // a first token or a finish has not been acted on
	outcomes []*Outcome
	err      error
}

// Run replays a trace, which must be in order of time. Outcomes come in order of dispatch.
func Run(trace []traffic.Request, policy decide.Policy, fleet Fleet) ([]*Outcome, error) {
	s := &simulation{pool: decide.NewPool(policy, fleet.Seed, math.MaxInt), wake: never}
	for id := range fleet.Workers {
		s.addWorker(id, fleet.CacheBlocks)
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

func (s *simulation) addWorker(id, cacheBlocks int) {
	w := &worker{model: engine.New(cacheBlocks, traffic.BlockTokens), view: s.pool.Add(id), stepEnd: never}
	w.view.Available, w.view.Reports = true, true
	cache := w.view.Cache()
	w.model.OnStored = func(block uint64) { cache.Store(block, traffic.BlockTokens) }
	w.model.OnEvicted = cache.Evict
	s.workers = append(s.workers, w)
}

// runUntil plays every end of a step, and every wake-up of the router, up to a time.
func (s *simulation) runUntil(limit time.Duration) {
	for {
		w := slices.MinFunc(s.workers, func(a, b *worker) int { return int(a.stepEnd - b.stepEnd) })
		if min(w.stepEnd, s.wake) > limit {
			return
		}
		if s.now = min(w.stepEnd, s.wake); s.now < w.stepEnd {
			s.dispatch()
			continue
		}
		// An engine does not wait for the router: its next step has begun by the time that a token is seen.
		w.model.EndStep()
		s.step(w)
		if s.changed {
			s.dispatch()
		}
	}
}

func (s *simulation) step(w *worker) {
	w.stepEnd = never
	if length := w.model.Step(); length > 0 {
		w.stepEnd = s.now + length
	}
}

func (s *simulation) dispatch() {
	for _, w := range s.workers {
		waiting, running, pinned := w.model.Load()
		w.view.Observe(decide.Load{Waiting: waiting, Running: running, CacheUsed: pinned})
	}
	s.changed = false
	if s.wake = s.pool.Dispatch(s.now); s.wake == 0 {
		s.wake = never
	}
}

func (s *simulation) arrive(index int, request traffic.Request) {
	outcome := &Outcome{Index: index, Arrived: s.now, PromptTokens: request.InputTokens}
	routed := &decide.Request{Streamed: true, Prompt: decide.Prompt{
		Keys: request.Blocks, BlockTokens: traffic.BlockTokens, Tokens: request.InputTokens, Exact: true,
	}}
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
			outcome.FirstToken, outcome.CachedTokens, s.changed = s.now, job.CachedTokens, true
			s.pool.FirstToken(routed, s.now)
		}
		if job.Done() {
			outcome.Finished, s.changed = s.now, true
			s.pool.Finish(routed, true, s.now)
		}
	}
	w := s.workers[routed.Decision.Engine.ID]
	if err := w.model.Submit(job); err != nil && s.err == nil {
		s.err = fmt.Errorf("request %d: %w; raise --cache-blocks", outcome.Index, err)
	}
	if w.stepEnd == never {
		s.step(w)
	}
}
