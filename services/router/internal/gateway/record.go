package gateway

import (
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/router/internal/decide"
	"github.com/gpuyard/gpuyard/services/router/internal/roster"
	"github.com/gpuyard/gpuyard/services/router/internal/workers"
)

// maxTextBytes is how much of a client's request id, model, path or tenant enters a record.
const maxTextBytes = 256

type metrics struct {
	requests                  *prometheus.CounterVec
	ttft, latency, wait       prometheus.Histogram
	retries, tokenizeFailures prometheus.Counter
}

func newMetrics(registry prometheus.Registerer) metrics {
	seconds := func(name, help string) prometheus.Histogram {
		return prometheus.NewHistogram(prometheus.HistogramOpts{Name: name, Help: help, Buckets: prometheus.ExponentialBuckets(0.005, 2, 17)})
	}
	m := metrics{
		requests: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "gpuyard_router_requests_total", Help: "Requests that have left a pool: done, failed, cancelled or refused.",
		}, []string{"pool", "status"}),
		ttft:    seconds("gpuyard_router_ttft_seconds", "From arrival to the first token, of streamed requests."),
		latency: seconds("gpuyard_router_latency_seconds", "From arrival to the end, of requests that were done."),
		wait:    seconds("gpuyard_router_queue_wait_seconds", "Time in the router's queue, of requests that waited and were released."),
		retries: prometheus.NewCounter(prometheus.CounterOpts{Name: "gpuyard_router_retries_total", Help: "Attempts repeated on another worker."}),
		tokenizeFailures: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "gpuyard_router_tokenize_failures_total", Help: "Prompts that could not be matched with KV events, because /tokenize failed.",
		}),
	}
	registry.MustRegister(m.requests, m.ttft, m.latency, m.wait, m.retries, m.tokenizeFailures)
	return m
}

// record learns from a finished leg, counts it and publishes it.
func (x *exchange) record(l *leg) {
	latency := time.Since(x.arrived)
	if l.usage.Prompt != nil && !x.request.Media {
		x.density.learn(len(x.request.Text), *l.usage.Prompt)
	}
	x.metrics.requests.WithLabelValues(l.pool, l.status).Inc()
	if !l.firstToken.IsZero() {
		x.metrics.ttft.Observe(l.firstToken.Sub(x.arrived).Seconds())
	}
	if l.status == statusDone && l.pool != workers.PoolPrefill {
		x.metrics.latency.Observe(latency.Seconds())
	}
	if t := l.waited; t != nil && !t.Released.IsZero() {
		x.metrics.wait.Observe(t.Released.Sub(t.Entered).Seconds())
	}
	if x.Publish != nil {
		x.Publish(x.event(l, latency))
	}
}

func (x *exchange) event(l *leg, latency time.Duration) *events.Routing {
	e := &events.Routing{
		Envelope: x.Source.Next(events.TypeRouting, x.arrived), RequestID: clip(x.id), RequestUID: x.uid,
		Model: clip(x.request.Model), Path: clip(x.r.URL.Path), Streamed: x.request.Streamed, Policy: x.Policy, Status: l.status,
		PromptTokens: l.usage.Prompt, CompletionTokens: l.usage.Completion, CachedTokens: l.usage.Cached,
		LatencyMS: new(milliseconds(latency)), FailedWorkers: l.failed, ExcludedWorkers: x.offer.Excluded,
	}
	e.Simulated = x.offer.Simulated
	if tenant := x.r.Header.Get(x.TenantHeader); tenant != "" {
		e.Tenant = new(clip(tenant))
	}
	if !l.firstToken.IsZero() {
		e.TTFTMS = new(milliseconds(l.firstToken.Sub(x.arrived)))
	}
	if x.sent != 0 {
		e.HTTPStatus = new(int64(x.sent))
	}
	if l.err != nil {
		e.Error = &l.err.Code
	}
	describePlacement(e, l)
	e.PlacementReplicaID = &x.ReplicaID
	return e
}

func describePlacement(e *events.Routing, l *leg) {
	t, stay := l.ticket, decide.QueueTime{}
	if t == nil {
		t = &roster.Ticket{}
	}
	if w := l.waited; w != nil {
		stay = decide.QueueTime{Queued: true, Released: !w.Released.IsZero(), EnteredMS: unixMS(w.Entered), ReleasedMS: unixMS(w.Entered.Add(w.Released.Sub(w.Entered)))}
		e.QueueReason = new(string(w.Decision.Held))
	}
	if e.RoutingRecord = t.Decision.Record(l.pool, stay); len(t.Ranks) == 0 {
		return
	}
	chosen := t.Ranks[0]
	e.Worker, e.LogicalWorkerID, e.DPRank = &chosen.Worker.Name, new(int64(chosen.Worker.ID)), new(int64(chosen.DPRank))
	e.GPUIDs, e.Simulated, e.EligibleWorkers = t.GPUs, t.Simulated, new(int64(t.Decision.Eligible))
	e.Candidates = make([]events.RoutingCandidate, len(t.Ranks))
	for i, c := range t.Decision.Candidates {
		e.Candidates[i] = events.RoutingCandidate{
			Worker: t.Ranks[i].Worker.Name, DPRank: int64(t.Ranks[i].DPRank), Score: c.Score,
			Requests: int64(c.Requests), BacklogTokens: int64(c.BacklogTokens), Throttled: c.Throttled,
		}
		if t.Decision.UsedCache {
			e.Candidates[i].OverlapTokens = new(int64(c.OverlapTokens))
		}
	}
}

// clip makes a client's text fit for a record. It copies, so that a record keeps no request body alive.
func clip(text string) string {
	return strings.Clone(strings.ToValidUTF8(strings.ReplaceAll(text[:min(len(text), maxTextBytes)], "\x00", "?"), "?"))
}

func milliseconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }
func unixMS(t time.Time) float64           { return float64(t.UnixMicro()) / 1000 }
