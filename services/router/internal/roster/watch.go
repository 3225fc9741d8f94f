package roster

import (
	"context"
	"errors"
	"net"
	"sync"
	"syscall"
	"time"

	"github.com/gpuyard/gpuyard/internal/retry"
	"github.com/gpuyard/gpuyard/services/router/internal/decide"
	"github.com/gpuyard/gpuyard/services/router/internal/kvevents"
	"github.com/gpuyard/gpuyard/services/router/internal/prefix"
	"github.com/gpuyard/gpuyard/services/router/internal/probe"
)

const (
	probeTimeout = 5 * time.Second
	// ejectAfter failed checks in a row take a worker out. A refused connection does so at once.
	ejectAfter = 2
	// hungAfter checks in a row with no answer at all also end the requests that wait on it.
	hungAfter = 4

	scrapeInterval = 500 * time.Millisecond
	// idleScrapeInterval applies to a worker whose metrics cannot be read.
	idleScrapeInterval = 10 * time.Second

	causeRefused = "it accepts no connections"
	causeSilent  = "its health check gets no answer"
)

// watch starts the worker's probes, which run until ctx ends.
func (w *Worker) watch(ctx context.Context) {
	w.roster.watching.Go(func() { w.checkHealth(ctx) })
	w.roster.watching.Go(func() { w.scrape(ctx) })
	if w.ReportsCache() {
		for rank, e := range w.engines {
			w.roster.watching.Go(func() { w.followCache(ctx, rank, e) })
		}
	}
}

func (w *Worker) checkHealth(ctx context.Context) {
	defer w.Client.Close()
	checked := sync.OnceFunc(func() { close(w.checked) })
	defer checked()
	streak, last := ejectAfter, ""
	retry.Every(ctx, w.roster.config.HealthInterval, func() {
		probing, cancel := context.WithTimeout(ctx, probeTimeout)
		defer cancel()
		defer checked()
		health, err := w.Client.Check(probing)
		if err == nil {
			streak = 0
			w.update(func() { w.passed(health) })
			return
		}
		cause := causeOf(err)
		if streak++; cause == causeSilent && last != causeSilent {
			streak = min(streak, ejectAfter)
		}
		last = cause
		w.update(func() { w.failed(cause, streak) })
	})
}

func (w *Worker) passed(health probe.Health) {
	if health.Models == nil { // one lost listing must not open the worker to every model
		health.Models, health.SGLang = w.health.Models, w.health.SGLang
	}
	w.down, w.health = "", health
}

func (w *Worker) failed(cause string, streak int) {
	if cause == causeRefused || streak >= ejectAfter {
		w.eject(cause)
	}
	if cause == causeSilent && streak >= hungAfter {
		w.hang()
		w.alive, w.hang = context.WithCancel(context.Background())
	}
}

// causeOf words an error so that it stays the same from one check to the next.
func causeOf(err error) string {
	if errors.Is(err, syscall.ECONNREFUSED) {
		return causeRefused
	}
	if _, ok := errors.AsType[*net.DNSError](err); ok {
		return "its name does not resolve"
	}
	if failure, ok := errors.AsType[net.Error](err); ok && failure.Timeout() {
		return causeSilent
	}
	if failure, ok := errors.AsType[*net.OpError](err); ok {
		err = failure.Err // without the local port
	}
	return "its health check fails: " + err.Error()
}

// scrape reads the worker's load, which shows what other routers send it.
func (w *Worker) scrape(ctx context.Context) {
	var last probe.Metrics
	for pause := time.Duration(0); retry.Sleep(ctx, pause); {
		probing, cancel := context.WithTimeout(ctx, probeTimeout)
		metrics, err := w.Client.Scrape(probing)
		cancel()
		if err != nil {
			pause = min(2*max(pause, scrapeInterval), idleScrapeInterval)
			w.update(w.unobserve)
			continue
		}
		restarted := last.Loads != nil && (metrics.Started != last.Started || metrics.PromptTokens < last.PromptTokens)
		w.update(func() { w.observe(metrics, restarted) })
		last, pause = metrics, scrapeInterval
	}
}

func (w *Worker) observe(metrics probe.Metrics, restarted bool) {
	if restarted {
		w.forget()
	}
	w.cacheTokens = metrics.CacheTokens
	for rank, e := range w.engines {
		e.Observe(metrics.Loads[rank])
	}
}

func (w *Worker) unobserve() {
	for _, e := range w.engines {
		e.Unobserve()
	}
}

func (w *Worker) followCache(ctx context.Context, rank int, e *decide.Engine) {
	logged := map[string]time.Time{}
	feed := kvevents.Feed{
		Dial: w.Endpoint(w.KVEvents, rank), Listen: w.Endpoint(w.KVEventsListen, rank), Replay: w.Endpoint(w.KVReplay, rank),
		Apply: func(update kvevents.Update) { w.applyCache(e, update) },
		Problem: func(kind string, err error) {
			w.roster.kvProblems.WithLabelValues(kind).Inc()
			if time.Since(logged[kind]) > time.Minute {
				logged[kind] = time.Now()
				w.roster.config.Log.Warn("KV events are incomplete; learning this cache from requests meanwhile",
					"worker", w.Name, "rank", rank, "problem", kind, "error", err)
			}
		},
	}
	feed.Run(ctx)
}

func (w *Worker) applyCache(e *decide.Engine, update kvevents.Update) {
	w.roster.mu.Lock()
	defer w.roster.mu.Unlock()
	if w.removed {
		return
	}
	if e.ReportsCache = update.Whole; update.Cleared {
		e.Cache().Clear()
	}
	for _, change := range update.Changes {
		if change.Stored {
			e.Cache().Store(change.Key, prefix.TokenBlock)
		} else {
			e.Cache().Evict(change.Key)
		}
	}
}
