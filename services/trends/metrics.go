package trends

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// What became of a measurement: the values of the label "result".
const (
	resultUsed      = "used"
	resultRepeated  = "repeated"
	resultInvalid   = "invalid"
	resultOverLimit = "over_limit"
)

type metrics struct {
	leader       prometheus.Gauge
	tracks       prometheus.Gauge
	lag          prometheus.Gauge
	published    prometheus.Counter
	missed       prometheus.Counter
	measurements *prometheus.CounterVec
}

func newMetrics(registry *prometheus.Registry) *metrics {
	const prefix = "gpuyard_trends_"
	auto := promauto.With(registry)
	gauge := func(name, help string) prometheus.Gauge {
		return auto.NewGauge(prometheus.GaugeOpts{Name: prefix + name, Help: help})
	}
	counter := func(name, help string) prometheus.Counter {
		return auto.NewCounter(prometheus.CounterOpts{Name: prefix + name, Help: help})
	}

	return &metrics{
		leader:    gauge("leader", "1 while this replica leads."),
		tracks:    gauge("nodes", "Nodes and imports that have an open window."),
		lag:       gauge("lag_seconds", "How long the measurement read last had waited in the stream."),
		published: counter("published_total", "Trend events published."),
		missed:    counter("missed_total", "Measurements that the stream dropped before they were read."),
		measurements: auto.NewCounterVec(prometheus.CounterOpts{
			Name: prefix + "measurements_total",
			Help: "Measurements read, by result: used, repeated (or its window had closed), invalid or over_limit.",
		}, []string{"result"}),
	}
}
