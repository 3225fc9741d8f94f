// Package metrics serves the latest measurement to Prometheus. Series are made at each scrape, so one vanishes with
// its card or process, and an unknown reading has none.
package metrics

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/gpuyard/gpuyard/internal/bus/spool"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/producer/internal/health"
	"github.com/gpuyard/gpuyard/services/producer/internal/owner"
)

// Extras is what the producer knows beyond the measurement. A simulated one has none.
type Extras struct {
	Cards  map[string]health.Status // by gpu_id
	Owners map[string]owner.Owner   // by workload
}

// Collector is safe for concurrent use.
type Collector struct {
	// Spool, if set before the first scrape, describes the spool.
	Spool func() spool.Stats

	cards  family
	slices family
	dcgm   []deviceSeries // nil unless dcgm-exporter's names are served
	maxAge time.Duration
	mu     sync.Mutex
	ticks  map[string]tick          // by node
	faults map[string]map[fault]int // by gpu_id
}

type tick struct {
	*events.Measurement
	Extras
	seen time.Time
}

type fault struct {
	kind  events.FaultKind
	class events.FaultClass
}

// New returns a collector that drops a node's readings once they are older than maxAge.
func New(dcgmNames bool, maxAge time.Duration) *Collector {
	c := &Collector{
		cards:  newFamily("gpuyard_gpu_"),
		slices: newFamily("gpuyard_slice_"),
		maxAge: maxAge,
		ticks:  map[string]tick{},
		faults: map[string]map[fault]int{},
	}
	if dcgmNames {
		c.dcgm = newDCGMSeries()
	}
	return c
}

// Observe takes an event, which must not change afterwards.
func (c *Collector) Observe(e events.Event, extras Extras) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch e := e.(type) {
	case *events.Measurement:
		c.ticks[e.Node] = tick{e, extras, time.Now()}
	case *events.Fault:
		// An old line of the kernel log is no news, and must not make a rate rise.
		if e.GPUID != nil && time.Since(e.Time()) < c.maxAge {
			if c.faults[*e.GPUID] == nil {
				c.faults[*e.GPUID] = map[fault]int{}
			}
			c.faults[*e.GPUID][fault{e.Kind, e.Class}]++
		}
	}
}

// Describe sends nothing, which lets the set of series change.
func (c *Collector) Describe(chan<- *prometheus.Desc) {}

var (
	lastTick     = prometheus.NewDesc("gpuyard_producer_last_measurement_timestamp_seconds", "When the node was last measured.", []string{"node"}, nil)
	spoolBytes   = prometheus.NewDesc("gpuyard_producer_spool_bytes", "Events that wait for NATS.", nil, nil)
	spoolDropped = prometheus.NewDesc("gpuyard_producer_dropped_events_total", "Events that a full or damaged spool has dropped.", nil, nil)
)

// Collect sends the series.
func (c *Collector) Collect(ch chan<- prometheus.Metric) {
	out := sink(ch)
	if c.Spool != nil {
		stats := c.Spool()
		out.gauge(spoolBytes, float64(stats.Bytes))
		out.counter(spoolDropped, float64(stats.Dropped))
	}
	c.mu.Lock()
	ticks := slices.Collect(maps.Values(c.ticks))
	c.mu.Unlock()
	for _, t := range ticks {
		out.gauge(lastTick, float64(t.TimeUnixUS)/1e6, t.Node)
		if time.Since(t.seen) > c.maxAge {
			continue
		}
		for i := range t.Devices {
			d := &t.Devices[i]
			f := c.cards
			if d.ParentGPUID != nil {
				f = c.slices
			}
			out.device(f, t, d, c.faultsOf(d.GPUID))
			if c.dcgm != nil {
				out.dcgm(c.dcgm, t, d)
			}
		}
		out.workloads(t)
	}
}

func (c *Collector) faultsOf(gpuID string) map[fault]int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.faults[gpuID])
}

type sink chan<- prometheus.Metric

func (s sink) gauge(desc *prometheus.Desc, value float64, labels ...string) {
	s.send(desc, prometheus.GaugeValue, &value, labels)
}

func (s sink) counter(desc *prometheus.Desc, value float64, labels ...string) {
	s.send(desc, prometheus.CounterValue, &value, labels)
}

func (s sink) send(desc *prometheus.Desc, kind prometheus.ValueType, value *float64, labels []string) {
	if value == nil {
		return
	}
	metric, err := prometheus.NewConstMetric(desc, kind, *value, labels...)
	if err != nil {
		metric = prometheus.NewInvalidMetric(desc, err)
	}
	s <- metric
}

// times converts a reading that may be unknown.
func times[T ~int64 | ~float64](value *T, factor float64) *float64 {
	if value == nil {
		return nil
	}
	return new(float64(*value) * factor)
}

func ratio[T ~float64](percent *T) *float64 {
	if percent == nil {
		return nil
	}
	return new(float64(*percent) / 100)
}

func text(value *string) string {
	if value == nil {
		return ""
	}
	return *value
}
