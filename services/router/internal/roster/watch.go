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
	// ejectAfter is how many failed checks in a row eject a worker. A refused connection does so at once.
	ejectAfter = 2
	// hungAfter is how many checks in a row with no answer at all also end the requests that wait on the worker.
	hungAfter = 4

	scrapeInterval = 500 * time.Millisecond
	// maxScrapeInterval is how far the interval backs off for a worker whose metrics cannot be read.
	maxScrapeInterval = 10 * time.Second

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

// checkHealth puts the worker in and out of service by its health checks.
func (w *Worker) checkHealth(ctx context.Context) {
	defer w.Client.Close()
	markChecked := sync.OnceFunc(func() { close(w.checked) })
	defer markChecked()

	failures := ejectAfter // so that a failure of the very first check counts at once
	lastCause := ""
	retry.Every(ctx, w.roster.config.HealthInterval, func() {
		probing, cancel := context.WithTimeout(ctx, probeTimeout)
		defer cancel()
		defer markChecked()

		health, err := w.Client.Check(probing)
		if err == nil {
			failures = 0
			w.update(func() { w.passCheck(health) })
			return
		}

		cause := causeOf(err)
		failures++
		if cause == causeSilent && lastCause != causeSilent {
			// Earlier failures of another kind must not bring the worker straight to hungAfter.
			failures = min(failures, ejectAfter)
		}
		lastCause = cause
		w.update(func() { w.failCheck(cause, failures) })
	})
}

// passCheck clears the worker's failed health, and keeps what it said of itself.
func (w *Worker) passCheck(health probe.Health) {
	if health.Models == nil { // one lost listing must not open the worker to every model
		health.Models = w.health.Models
		health.SGLang = w.health.SGLang
	}
	w.down = ""
	w.health = health
}

// failCheck acts on a failed health check, the last of a number in a row.
func (w *Worker) failCheck(cause string, failures int) {
	if cause == causeRefused || failures >= ejectAfter {
		w.eject(cause)
	}
	if cause == causeSilent && failures >= hungAfter {
		w.abortRequests()
		w.alive, w.abortRequests = context.WithCancel(context.Background())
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
	var pause time.Duration
	for retry.Sleep(ctx, pause) {
		probing, cancel := context.WithTimeout(ctx, probeTimeout)
		metrics, err := w.Client.Scrape(probing)
		cancel()
		if err != nil {
			pause = min(2*max(pause, scrapeInterval), maxScrapeInterval)
			w.update(w.unobserve)
			continue
		}

		restarted := last.Loads != nil && (metrics.Started != last.Started || metrics.PromptTokens < last.PromptTokens)
		w.update(func() { w.observe(metrics, restarted) })
		last = metrics
		pause = scrapeInterval
	}
}

// observe passes the worker's metrics on to its engines.
func (w *Worker) observe(metrics probe.Metrics, restarted bool) {
	if restarted {
		w.clearLearnedCaches()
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

// followCache keeps one engine's cache in step with the KV events of its rank.
func (w *Worker) followCache(ctx context.Context, rank int, e *decide.Engine) {
	// Every problem is counted, but each kind is logged at most once a minute.
	logged := map[string]time.Time{}
	report := func(kind string, err error) {
		w.roster.kvProblems.WithLabelValues(kind).Inc()
		if time.Since(logged[kind]) > time.Minute {
			logged[kind] = time.Now()
			w.roster.config.Log.Warn("KV events are incomplete; learning this cache from requests meanwhile",
				"worker", w.Name, "rank", rank, "problem", kind, "error", err)
		}
	}

	feed := kvevents.Feed{
		Dial:    w.Endpoint(w.KVEvents, rank),
		Listen:  w.Endpoint(w.KVEventsListen, rank),
		Replay:  w.Endpoint(w.KVReplay, rank),
		Apply:   func(update kvevents.Update) { w.applyCache(e, update) },
		Problem: report,
	}
	feed.Run(ctx)
}

// applyCache writes one batch of KV events into an engine's cache.
func (w *Worker) applyCache(e *decide.Engine, update kvevents.Update) {
	w.roster.mu.Lock()
	defer w.roster.mu.Unlock()
	if w.removed {
		return
	}

	e.ReportsCache = update.Complete
	if update.Cleared {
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
