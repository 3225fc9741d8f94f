package recorder

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/services/recorder/internal/store"
)

type metrics struct {
	events, duplicates, deadLetters, rows *prometheus.CounterVec // by stream
	gaps, lost                            *prometheus.CounterVec // by kind
	failures                              *prometheus.CounterVec // by task
	pending, lag, fullness, backlog       *prometheus.GaugeVec   // by stream
	dirtyHours                            prometheus.Gauge
}

func newMetrics(registry prometheus.Registerer) *metrics {
	with := promauto.With(prometheus.WrapRegistererWithPrefix("gpuyard_recorder_", registry))
	var streams []string
	for _, stream := range bus.Streams() {
		streams = append(streams, string(stream))
	}
	// A counter starts at zero for each label, so that an alert sees its first increase.
	counter := func(name, help, label string, values ...string) *prometheus.CounterVec {
		vec := with.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, []string{label})
		for _, value := range values {
			vec.WithLabelValues(value)
		}
		return vec
	}
	gauge := func(name, help string) *prometheus.GaugeVec {
		return with.NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, []string{"stream"})
	}
	return &metrics{
		events:      counter("events_total", "Events stored.", "stream", streams...),
		rows:        counter("rows_total", "Rows stored.", "stream", streams...),
		duplicates:  counter("duplicates_total", "Events skipped because they were stored already.", "stream", streams...),
		deadLetters: counter("dead_letters_total", "Messages set aside in gpuyard.dead_letters.", "stream", streams...),
		gaps:        counter("gaps_total", "Gaps added to gpuyard.gaps.", "kind", "stream", "spool"),
		lost:        counter("lost_events_total", "Events lost in those gaps, where that is known.", "kind", "stream", "spool"),
		failures:    counter("failures_total", "Attempts that failed and will be repeated.", "task", "write", "rollup", "expire", "audit"),
		pending:     gauge("pending_events", "Events in the stream that no recorder has acknowledged."),
		lag:         gauge("lag_seconds", "How long the oldest pending event has waited."),
		fullness:    gauge("stream_fullness_ratio", "The share of the stream's limit that is in use, by recorded events too."),
		backlog:     gauge("stream_backlog_ratio", "The share of the stream's limit that pending events take. At 1 they are dropped."),
		dirtyHours:  with.NewGauge(prometheus.GaugeOpts{Name: "dirty_hours", Help: "Hours whose rollups await a refresh, counted up to 1000."}),
	}
}

func (m *metrics) count(stream bus.Stream, result store.Result) {
	name := string(stream)
	m.events.WithLabelValues(name).Add(float64(result.Stored))
	m.rows.WithLabelValues(name).Add(float64(result.Rows))
	m.duplicates.WithLabelValues(name).Add(float64(result.Duplicates))
	m.deadLetters.WithLabelValues(name).Add(float64(len(result.Dead)))
	for _, lost := range result.SpoolGaps {
		m.gap("spool", &lost)
	}
}

func (m *metrics) gap(kind string, lost *int64) {
	m.gaps.WithLabelValues(kind).Inc()
	if lost != nil {
		m.lost.WithLabelValues(kind).Add(float64(*lost))
	}
}

// hide removes a stream's gauges while its state is unknown.
func (m *metrics) hide(stream bus.Stream) {
	for _, gauge := range []*prometheus.GaugeVec{m.pending, m.lag, m.fullness, m.backlog} {
		gauge.DeleteLabelValues(string(stream))
	}
}

func (m *metrics) show(state bus.StreamState, lag time.Duration) {
	name := string(state.Stream)
	m.pending.WithLabelValues(name).Set(float64(state.Unrecorded))
	m.fullness.WithLabelValues(name).Set(state.Fullness())
	m.backlog.WithLabelValues(name).Set(state.Backlog())
	m.lag.WithLabelValues(name).Set(lag.Seconds())
}
