package decide

import (
	"slices"
	"time"

	"github.com/gpuyard/gpuyard/services/router/internal/prefix"
)

// Engine is one data-parallel rank of one worker, as a pool sees it. The caller
// keeps the exported fields current, and calls Dispatch after changing them.
type Engine struct {
	// ID is the caller's name for the engine.
	ID int
	// Available is false while the engine must get no requests.
	Available bool
	// Suspect keeps requests away for as long as another engine can take them.
	Suspect bool
	// Models lists what the engine serves. Empty means anything.
	Models []string
	// Limit is the most requests in flight from this router; 0 means no limit.
	Limit int
	// Slowdown is how many times slower than usual its hardware runs. Up to 1 means no slower.
	Slowdown float64
	// Reports says that the engine reports its cache, so that exact keys need not be guessed.
	Reports bool

	cache    *prefix.Cache
	inFlight int
	context  int           // prompt tokens of the requests in flight
	prefills []*Request    // requests with no first token, in order of dispatch
	since    time.Duration // when the first of prefills is thought to have begun
	pace     pace
	load     Load
	observed bool
	foreign  Load    // the part of load that other routers sent
	planned  float64 // milliseconds of prefill that held requests have claimed in this pass
}

// Load is what an engine says of itself.
type Load struct {
	Waiting, Running int
	// CacheUsed is the pinned share of the cache, from 0 to 1.
	CacheUsed float64
}

// Cache is the router's picture of the engine's prefix cache.
func (e *Engine) Cache() *prefix.Cache { return e.cache }

// InFlight counts the requests that this router has sent and not seen finish.
func (e *Engine) InFlight() int { return e.inFlight }

// Observe takes the engine's own account of its load. What exceeds this router's
// requests is put down to other routers. It never lowers the router's own count.
func (e *Engine) Observe(load Load) {
	e.load, e.observed = load, true
	others := max(0, load.Waiting+load.Running-e.inFlight)
	e.foreign.Waiting = min(others, max(0, load.Waiting-len(e.prefills)))
	e.foreign.Running = others - e.foreign.Waiting
}

// Unobserve drops the engine's account, once it is too old to trust.
func (e *Engine) Unobserve() { e.load, e.foreign, e.observed = Load{}, Load{}, false }

// Serves reports whether requests for a model may go here. A request that names none may go anywhere.
func (e *Engine) Serves(model string) bool {
	return len(e.Models) == 0 || model == "" || slices.Contains(e.Models, model)
}

func (e *Engine) requests() int { return e.inFlight + e.foreign.Waiting + e.foreign.Running }

func (e *Engine) slowdown() float64 { return max(1, e.Slowdown) }

func (e *Engine) waiting() int {
	if e.observed {
		return e.load.Waiting
	}
	return len(e.prefills)
}

func (e *Engine) cacheUsed() float64 {
	if e.observed || e.cache.Capacity == 0 {
		return e.load.CacheUsed
	}
	return min(1, float64(e.cache.PinnedTokens())/float64(e.cache.Capacity))
}

// unprefilled sums the uncached tokens of the requests that have no first token yet.
func (e *Engine) unprefilled() (tokens int) {
	for _, r := range e.prefills {
		tokens += r.uncached
	}
	return tokens
}

func (e *Engine) start(r *Request, now time.Duration) {
	if len(e.prefills) == 0 {
		e.since = now
	}
	e.prefills = append(e.prefills, r)
	e.inFlight++
	e.context += r.Prompt.Tokens
	e.load.Waiting++
	r.lease = e.cache.Pin(r.Prompt.Keys, r.Prompt.BlockTokens)
	r.state = prefilling
}

// endPrefill takes a request out of the prefill line. If it was at the head, the next starts now.
func (e *Engine) endPrefill(r *Request, now time.Duration) {
	i := slices.Index(e.prefills, r)
	e.prefills = slices.Delete(e.prefills, i, i+1)
	if i == 0 {
		e.since = now
	}
	r.state = decoding
}

// endEarlier ends the unstreamed prefills ahead of a request whose first token has come, and returns their tokens.
func (e *Engine) endEarlier(r *Request) (tokens int) {
	ahead := true
	e.prefills = slices.DeleteFunc(e.prefills, func(other *Request) bool {
		if ahead = ahead && other != r; !ahead || other.Streamed {
			return false
		}
		other.state, tokens = decoding, tokens+other.charged
		return true
	})
	return tokens
}

// settle ends the prefill of unstreamed requests whose expected time has passed.
// They show no first token, so the clock has to stand in for it.
func (e *Engine) settle(now time.Duration) {
	for len(e.prefills) > 0 && !e.prefills[0].Streamed {
		end := e.since + duration(e.prefills[0].work)
		if end > now {
			return
		}
		e.endPrefill(e.prefills[0], end)
	}
}

// backlog is the milliseconds of prefill expected to be left, and the part of it
// that ends with a streamed request. It is negative once that work is overdue.
func (e *Engine) backlog(now time.Duration) (all, streamed float64) {
	if len(e.prefills) == 0 {
		return 0, 0
	}
	all = -milliseconds(now - e.since)
	for _, r := range e.prefills {
		if all += r.work; r.Streamed {
			streamed = all
		}
	}
	return all, streamed
}

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }
func duration(ms float64) time.Duration    { return time.Duration(ms * float64(time.Millisecond)) }
