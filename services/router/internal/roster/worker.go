package roster

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/gpuyard/gpuyard/services/router/internal/decide"
	"github.com/gpuyard/gpuyard/services/router/internal/hardware"
	"github.com/gpuyard/gpuyard/services/router/internal/probe"
	"github.com/gpuyard/gpuyard/services/router/internal/workers"
)

const (
	// defaultCacheTokens is assumed of a worker whose cache size is unknown.
	defaultCacheTokens = 512 << 10
	// throttledSlowdown is how many times slower a throttled GPU is taken to be, until its pace has been timed.
	throttledSlowdown = 1.5
	// suspectAfter failed requests in a row keep a worker aside for suspectFor.
	// One that fails fast looks idle, and would otherwise draw all the traffic.
	suspectAfter = 3
	suspectFor   = 10 * time.Second
)

// Worker is a model server in a roster. Its exported fields never change.
type Worker struct {
	workers.Worker
	ID     int
	Client *probe.Client

	roster  *Roster
	pool    *pool
	engines []*decide.Engine
	stop    context.CancelFunc
	checked chan struct{} // closed after the first health check

	// The roster's lock guards the rest.
	removed      bool
	down         string // why its health check keeps it out, or empty
	health       probe.Health
	hardware     hardware.Verdict
	cacheTokens  int
	failures     int
	suspectUntil time.Time
	alive        context.Context // ends when it stops answering altogether
	hang         context.CancelFunc
}

// out is why the worker gets no requests, or empty.
func (w *Worker) out() string { return cmp.Or(w.hardware.Fault, w.down) }

func (w *Worker) models() []string {
	if len(w.Models) > 0 {
		return w.Models
	}
	var ids []string
	for _, model := range w.health.Models {
		ids = append(ids, model.ID)
	}
	return ids
}

// publish copies the worker's state to its engines.
func (w *Worker) publish() {
	models := w.models()
	for _, e := range w.engines {
		e.Available, e.Models, e.Limit, e.Slowdown = w.out() == "", models, w.MaxRequests, 1
		e.Suspect = time.Now().Before(w.suspectUntil)
		e.Cache().Capacity = cmp.Or(w.CacheTokens, w.cacheTokens, defaultCacheTokens)
		if w.hardware.Throttled {
			e.Slowdown = throttledSlowdown
		}
	}
}

// update changes the worker's state, unless it has been removed, and acts on the change.
func (w *Worker) update(f func()) {
	var was, is string
	w.roster.change(w.pool, func() {
		if w.removed {
			return
		}
		was = w.out()
		models := w.health.Models
		f()
		w.publish()
		if is = w.out(); is != was || !slices.Equal(models, w.health.Models) {
			w.roster.rebuildCatalog()
		}
	})
	switch log := w.roster.config.Log; is {
	case was:
	case "":
		log.Info("worker is in service", "worker", w.Name, "pool", w.Pool)
	default:
		log.Warn("worker is out of service", "worker", w.Name, "cause", is)
	}
}

// forget empties the caches that were learned from requests. An engine that reports its cache says so itself.
func (w *Worker) forget() {
	for _, e := range w.engines {
		if !e.ReportsCache {
			e.Cache().Clear()
		}
	}
}

// eject takes the worker out until a health check passes. It may come back with an empty cache.
func (w *Worker) eject(cause string) {
	w.down = cause
	w.forget()
}

// Unreachable reports that a connection to the worker could not be made.
func (w *Worker) Unreachable() {
	w.update(func() { w.eject(cmp.Or(w.down, causeRefused)) })
}

// tally counts the end of a request for or against the worker.
func (w *Worker) tally(failed bool) {
	if !failed {
		w.failures = 0
	} else if w.failures++; w.failures >= suspectAfter && !w.removed {
		w.suspectUntil = time.Now().Add(suspectFor)
		w.publish()
	}
}

// Hardware returns the last verdict on the worker's GPUs.
func (w *Worker) Hardware() hardware.Verdict {
	w.roster.mu.Lock()
	defer w.roster.mu.Unlock()
	return w.hardware
}

// SetHardware takes a new verdict.
func (w *Worker) SetHardware(verdict hardware.Verdict) { w.update(func() { w.hardware = verdict }) }
