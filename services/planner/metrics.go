package planner

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type metrics struct {
	leader       prometheus.Gauge
	openMoves    prometheus.Gauge
	gpus         prometheus.Gauge
	roundSeconds prometheus.Histogram
	refused      prometheus.Counter
	steps        *prometheus.CounterVec
}

func newMetrics(registry *prometheus.Registry) *metrics {
	const prefix = "gpuyard_planner_"
	auto := promauto.With(registry)
	gauge := func(name, help string) prometheus.Gauge {
		return auto.NewGauge(prometheus.GaugeOpts{Name: prefix + name, Help: help})
	}

	return &metrics{
		leader:    gauge("leader", "1 while this replica leads."),
		openMoves: gauge("open_moves", "Moves that are proposed or started."),
		gpus:      gauge("gpus", "GPUs that had a fresh trend in the last round."),
		roundSeconds: auto.NewHistogram(prometheus.HistogramOpts{
			Name:    prefix + "round_seconds",
			Help:    "The time to decide a round.",
			Buckets: prometheus.ExponentialBuckets(0.001, 4, 8),
		}),
		refused: auto.NewCounter(prometheus.CounterOpts{
			Name: prefix + "refused_total",
			Help: "Moves dropped because admission did not reserve the target.",
		}),
		steps: auto.NewCounterVec(prometheus.CounterOpts{
			Name: prefix + "steps_total",
			Help: "Steps of moves.",
		}, []string{"step", "cause"}),
	}
}
