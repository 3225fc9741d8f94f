// Package roster is the live side of routing: it keeps the workers, probes
// them, and runs the deciding pools on the real clock.
//
// One lock guards the pools and every worker's state. Nothing does I/O under it.
package roster

import (
	"context"
	"log/slog"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/gpuyard/gpuyard/services/router/internal/decide"
	"github.com/gpuyard/gpuyard/services/router/internal/probe"
	"github.com/gpuyard/gpuyard/services/router/internal/workers"
)

// Config sets up a Roster. Every field is required.
type Config struct {
	Policy decide.Policy
	// IndexBlocks bounds each pool's prefix index.
	IndexBlocks int
	// MaxQueue and QueueTimeout bound each pool's queue.
	MaxQueue     int
	QueueTimeout time.Duration
	// HealthInterval is the time between a worker's health checks.
	HealthInterval time.Duration
	Log            *slog.Logger
	Registry       prometheus.Registerer
}

// Roster is safe for concurrent use.
type Roster struct {
	config     Config
	started    time.Time
	watching   sync.WaitGroup
	kvProblems *prometheus.CounterVec

	mu       sync.Mutex
	pools    map[string]*pool
	workers  []*Worker
	ranks    map[*decide.Engine]Rank
	lastID   struct{ worker, engine int }
	catalog  map[string]*Offer // by model; "" is every worker
	wildcard *Offer            // the workers that list no models
}

// pool is a deciding pool with the timer that wakes it.
type pool struct {
	*decide.Pool
	timer *time.Timer
}

// Rank is one engine of a worker.
type Rank struct {
	Worker *Worker
	DPRank int
}

// New returns a roster with no workers.
func New(config Config) *Roster {
	r := &Roster{config: config, started: time.Now(), pools: map[string]*pool{}, ranks: map[*decide.Engine]Rank{}}
	for _, role := range []string{workers.PoolAgg, workers.PoolPrefill, workers.PoolDecode} {
		p := &pool{Pool: decide.NewPool(config.Policy, rand.Uint64(), config.IndexBlocks)}
		p.timer = time.AfterFunc(time.Hour, func() { r.change(p, func() {}) })
		r.pools[role] = p
	}
	r.rebuildCatalog()
	r.registerMetrics()
	return r
}

// Close stops every probe.
func (r *Roster) Close() {
	r.Sync(nil)
	r.watching.Wait()
	for _, p := range r.pools {
		p.timer.Stop()
	}
}

func (r *Roster) now() time.Duration { return time.Since(r.started) }

// change runs f under the lock, and then lets the pool act on it.
func (r *Roster) change(p *pool, f func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f()
	r.dispatch(p)
}

func (r *Roster) dispatch(p *pool) {
	if p.Waiting() == 0 {
		return
	}
	now := r.now()
	if wake := p.Dispatch(now); wake > 0 {
		p.timer.Reset(wake - now)
	}
}

// Sync makes the list the roster's workers. One whose settings are unchanged keeps
// its state, and requests in flight on a removed one run to their end.
func (r *Roster) Sync(list []workers.Worker) {
	r.mu.Lock()
	defer r.mu.Unlock()
	old := make(map[string]*Worker, len(r.workers))
	for _, w := range r.workers {
		old[w.Name] = w
	}
	var next []*Worker
	for _, spec := range list {
		w := old[spec.Name]
		if w == nil || !reflect.DeepEqual(w.Worker, spec) {
			w = r.add(spec, w)
		} else {
			delete(old, spec.Name)
		}
		next = append(next, w)
	}
	r.workers = next
	for w := range maps.Values(old) {
		r.remove(w)
	}
	r.rebuildCatalog()
	for _, p := range r.pools {
		r.dispatch(p)
	}
}

// add starts a worker. If it replaces one at the same address, it is in service while its first check runs.
func (r *Roster) add(spec workers.Worker, replaced *Worker) *Worker {
	ctx, stop := context.WithCancel(context.Background())
	w := &Worker{Worker: spec, ID: r.lastID.worker, Client: probe.NewClient(spec), roster: r, pool: r.pools[spec.Pool],
		stop: stop, checked: make(chan struct{}), down: "not checked yet"}
	w.hardware.GPUs = spec.GPUs
	w.alive, w.hang = context.WithCancel(context.Background())
	if replaced != nil && replaced.Address == spec.Address {
		w.down, w.health, w.hardware.Fault = replaced.down, replaced.health, replaced.hardware.Fault
	}
	r.lastID.worker++
	for rank := range spec.Ranks {
		e := w.pool.Add(r.lastID.engine)
		r.lastID.engine++
		w.engines, r.ranks[e] = append(w.engines, e), Rank{w, rank}
	}
	w.publish()
	w.watch(ctx)
	return w
}

func (r *Roster) remove(w *Worker) {
	w.stop()
	w.removed = true
	for _, e := range w.engines {
		w.pool.Remove(e)
		delete(r.ranks, e)
	}
}

// Workers returns the workers as they are now.
func (r *Roster) Workers() []*Worker {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.workers)
}

// AwaitChecks returns once every worker has had its first health check, or ctx has ended.
func (r *Roster) AwaitChecks(ctx context.Context) {
	for _, w := range r.Workers() {
		select {
		case <-w.checked:
		case <-ctx.Done():
		}
	}
}
