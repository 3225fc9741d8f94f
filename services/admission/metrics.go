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

type metrics struct {
	calls  *prometheus.HistogramVec
	events *prometheus.CounterVec
	waits  prometheus.Histogram
}

func newMetrics(registry *prometheus.Registry, leading *atomic.Pointer[ledger.Ledger]) *metrics {
	registry.MustRegister(totals{leading})
	auto := promauto.With(registry)
	return &metrics{
		calls: auto.NewHistogramVec(prometheus.HistogramOpts{
			Name: metricPrefix + "call_seconds", Help: "Time to decide and store an answer.", Buckets: prometheus.ExponentialBuckets(0.0001, 4, 8),
		}, []string{"call"}),
		events: auto.NewCounterVec(prometheus.CounterOpts{Name: metricPrefix + "events_total", Help: "Grant events published."}, []string{"action"}),
		waits: auto.NewHistogram(prometheus.HistogramOpts{
			Name: metricPrefix + "wait_seconds", Help: "Time from asking to a grant.", Buckets: prometheus.ExponentialBuckets(0.25, 4, 10),
		}),
	}
}

func (m *metrics) count(e *events.Grant) {
	m.events.WithLabelValues(e.Action).Inc()
	if e.Action == events.GrantGranted && e.WaitMS != nil {
		m.waits.Observe(float64(*e.WaitMS) / 1000)
	}
}

// totals reports the ledger's figures from the leader alone: a standby does not know them.
type totals struct {
	leading *atomic.Pointer[ledger.Ledger]
}

func (totals) Describe(chan<- *prometheus.Desc) {}

func (c totals) Collect(out chan<- prometheus.Metric) {
	gauge := func(name, help string, value float64) {
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc(metricPrefix+name, help, nil, nil), prometheus.GaugeValue, value)
	}
	const leaderHelp = "1 on the replica that answers, and 0 on a standby."
	l := c.leading.Load()
	if l == nil {
		gauge("leader", leaderHelp, 0)
		return
	}
	var t decide.Totals
	l.Note(func(b *decide.State, now time.Time) { t = b.Totals(now) })
	gauge("leader", leaderHelp, 1)
	gauge("grants", "Grants that hold memory.", float64(t.Grants))
	gauge("granted_bytes", "Memory that grants hold.", float64(t.GrantedBytes))
	gauge("waiters", "Requests in the queue.", float64(t.Waiters))
	gauge("open_gpus", "GPUs that are healthy, freshly measured and not drained.", float64(t.OpenGPUs))
	gauge("unpublished_events", "Events that the ledger keeps until the stream has them.", float64(t.Unpublished))
}
