package admission

import (
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/admission/internal/decide"
	"github.com/gpuyard/gpuyard/services/admission/internal/ledger"
)

const metricPrefix = "gpuyard_admission_"

// metrics are those that a replica counts itself. ledgerCollector adds the rest.
type metrics struct {
	calls  *prometheus.HistogramVec
	events *prometheus.CounterVec
	waits  prometheus.Histogram
}

func newMetrics(registry *prometheus.Registry, leading *atomic.Pointer[ledger.Ledger]) *metrics {
	registry.MustRegister(ledgerCollector{leading: leading})

	auto := promauto.With(registry)
	return &metrics{
		calls: auto.NewHistogramVec(prometheus.HistogramOpts{
			Name:    metricPrefix + "call_seconds",
			Help:    "Time to decide and store an answer.",
			Buckets: prometheus.ExponentialBuckets(0.0001, 4, 8),
		}, []string{"call"}),
		events: auto.NewCounterVec(prometheus.CounterOpts{
			Name: metricPrefix + "events_total",
			Help: "Grant events published.",
		}, []string{"action"}),
		waits: auto.NewHistogram(prometheus.HistogramOpts{
			Name:    metricPrefix + "wait_seconds",
			Help:    "Time from asking to a grant.",
			Buckets: prometheus.ExponentialBuckets(0.25, 4, 10),
		}),
	}
}

// count takes in an event that has been published.
func (m *metrics) count(e *events.Grant) {
	m.events.WithLabelValues(e.Action).Inc()
	if e.Action == events.GrantGranted && e.WaitMS != nil {
		m.waits.Observe(float64(*e.WaitMS) / 1000)
	}
}

// ledgerCollector reports the ledger's totals. Only the leader does so, as a standby does not know them.
type ledgerCollector struct {
	leading *atomic.Pointer[ledger.Ledger]
}

// Describe announces nothing, because the set of metrics depends on whether the replica leads.
func (ledgerCollector) Describe(chan<- *prometheus.Desc) {}

func (c ledgerCollector) Collect(out chan<- prometheus.Metric) {
	gauge := func(name, help string, value float64) {
		desc := prometheus.NewDesc(metricPrefix+name, help, nil, nil)
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value)
	}

	const leaderHelp = "1 on the replica that answers, and 0 on a standby."
	l := c.leading.Load()
	if l == nil {
		gauge("leader", leaderHelp, 0)
		return
	}

	var totals decide.Totals
	l.Apply(func(state *decide.State, now time.Time) { totals = state.Totals(now) })
	gauge("leader", leaderHelp, 1)
	gauge("grants", "Grants that hold memory.", float64(totals.Grants))
	gauge("granted_bytes", "Memory that grants hold.", float64(totals.GrantedBytes))
	gauge("waiters", "Requests in the queue.", float64(totals.Waiters))
	gauge("open_gpus", "GPUs that are healthy, freshly measured and not drained.", float64(totals.OpenGPUs))
	gauge("unpublished_events", "Events that the ledger keeps until the stream has them.", float64(totals.Unpublished))
}
