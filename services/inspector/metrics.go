package inspector

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	dto "github.com/prometheus/client_model/go"

	"github.com/gpuyard/gpuyard/internal/inspect"
	"github.com/gpuyard/gpuyard/internal/optional"
	"github.com/gpuyard/gpuyard/libs/events"
)

// metrics are those of the replica itself.
type metrics struct {
	leader  prometheus.Gauge
	changes *prometheus.CounterVec
}

func newMetrics(registry *prometheus.Registry) *metrics {
	auto := promauto.With(registry)
	return &metrics{
		leader: auto.NewGauge(prometheus.GaugeOpts{
			Name: "gpuyard_inspector_leader",
			Help: "1 while this replica leads, and can store and send findings.",
		}),
		changes: auto.NewCounterVec(prometheus.CounterOpts{
			Name: "gpuyard_inspector_findings_total",
			Help: "Findings that this replica has opened and closed.",
		}, []string{"kind", "state"}),
	}
}

// The fleet's series have a prefix of their own, since under `up` they share a page with the producer's.
var (
	nodeMeasured = describe("node_last_measurement_timestamp_seconds", "When the node was last measured.", "node")
	nodeOff      = describe("node_off", "1 while a node that is emptied or drained is silent.", "node")

	gpuState = describe("gpu_state",
		"1 for the card's verdict: ok, throttled, unmeasured, faulty, lost or stale.", "node", "gpu_id", "state")
	gpuTakesWork  = describe("gpu_takes_work", "1 if the card may take new work, and else 0.", "node", "gpu_id")
	gpuDrained    = describe("gpu_drained", "1 while the card is drained.", "node", "gpu_id")
	gpuOverridden = describe("gpu_overridden", "1 while an undrain overrides the card's fault.", "node", "gpu_id")

	findingCount = describe("findings", "Open findings.", "kind")
	findingOpen  = describe("finding", "1 for each open finding. gpu_id is empty if it has several.",
		"finding_id", "kind", "node", "gpu_id", "workload", "user", "scope", "cause")

	workloadUsage = describeUsage("workload_", "workload", "user", "scope")
	scopeUsage    = describeUsage("scope_", "scope")
)

// describe declares a series of the fleet, whose first label is simulated.
func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("gpuyard_fleet_"+name, help, append([]string{"simulated"}, labels...), nil)
}

type usageSeries struct {
	gpusUsed       *prometheus.Desc
	gpusAllocated  *prometheus.Desc
	gpusUnused     *prometheus.Desc
	bytesUsed      *prometheus.Desc
	bytesAllocated *prometheus.Desc
}

func describeUsage(prefix string, labels ...string) usageSeries {
	return usageSeries{
		gpusUsed: describe(prefix+"gpus_used", "Utilisation, summed over GPUs: 1 is one whole GPU kept busy.", labels...),
		gpusAllocated: describe(prefix+"gpus_allocated",
			"GPUs held by a process, a scheduler's allocation or a grant. A shared card is split evenly.", labels...),
		gpusUnused: describe(prefix+"gpus_unused", "GPUs that are allocated and not used. It is never negative.", labels...),
		bytesUsed:  describe(prefix+"memory_used_bytes", "GPU memory that the processes hold.", labels...),
		bytesAllocated: describe(prefix+"memory_allocated_bytes",
			"The memory of grants, and else the owner's part of each GPU's.", labels...),
	}
}

// fleetCollector gives the fleet's series as they are at each scrape.
type fleetCollector struct{ *service }

// Describe sends nothing, which spares the registry from checking each series against a declaration.
func (fleetCollector) Describe(chan<- *prometheus.Desc) {}

// Collect sends nothing until the history and the open findings have been read, since a part would pass for the whole.
func (c fleetCollector) Collect(out chan<- prometheus.Metric) {
	open := c.open.Load()
	if open == nil {
		return
	}

	c.mu.Lock()
	status := c.inspector.Status(time.Now())
	c.mu.Unlock()

	// The registry sorts each family by its labels, which costs far less if it is in that order already.
	slices.SortFunc(status.GPUs, func(a, b inspect.GPUStatus) int { return cmp.Compare(a.GPUID, b.GPUID) })
	slices.SortFunc(status.Workloads, func(a, b inspect.WorkloadStatus) int {
		return cmp.Or(
			cmp.Compare(optional.OrZero(a.Scope), optional.OrZero(b.Scope)),
			cmp.Compare(optional.OrZero(a.UserName), optional.OrZero(b.UserName)),
			cmp.Compare(a.Workload, b.Workload),
		)
	})

	s := sink(out)
	for _, n := range status.Nodes {
		s.gauge(nodeMeasured, float64(n.Measured.UnixMilli())/1000, n.Simulated, n.Name)
		if n.Off {
			s.gauge(nodeOff, 1, n.Simulated, n.Name)
		}
	}
	for _, g := range status.GPUs {
		s.gpu(g)
	}
	s.findings(*open)
	s.workloads(status.Workloads)
}

type sink chan<- prometheus.Metric

// gauge is a series whose labels others may share. The library's own copies them for each.
type gauge struct {
	series *prometheus.Desc
	labels []*dto.LabelPair
	value  float64
}

func (g *gauge) Desc() *prometheus.Desc { return g.series }

func (g *gauge) Write(out *dto.Metric) error {
	out.Label = g.labels
	out.Gauge = &dto.Gauge{Value: &g.value}
	return nil
}

func labelsOf(series *prometheus.Desc, simulated bool, values ...string) []*dto.LabelPair {
	return prometheus.MakeLabelPairs(series, append([]string{strconv.FormatBool(simulated)}, values...))
}

// send leaves out a value that is unknown.
func (s sink) send(series *prometheus.Desc, value float64, labels []*dto.LabelPair) {
	if !math.IsNaN(value) {
		s <- &gauge{series: series, labels: labels, value: value}
	}
}

func (s sink) gauge(series *prometheus.Desc, value float64, simulated bool, labels ...string) {
	s.send(series, value, labelsOf(series, simulated, labels...))
}

func (s sink) gpu(g inspect.GPUStatus) {
	takesWork := 0.0
	if g.TakesWork {
		takesWork = 1
	}
	s.gauge(gpuState, 1, g.Simulated, g.Node, g.GPUID, g.State)
	s.gauge(gpuTakesWork, takesWork, g.Simulated, g.Node, g.GPUID)

	if g.Drained {
		s.gauge(gpuDrained, 1, g.Simulated, g.Node, g.GPUID)
	}
	if g.Overridden {
		s.gauge(gpuOverridden, 1, g.Simulated, g.Node, g.GPUID)
	}
}

func (s sink) findings(open []*events.Finding) {
	counts := map[bool]map[events.FindingKind]float64{false: {}, true: {}}
	for _, f := range open {
		counts[f.Simulated][f.Kind]++

		gpuID := ""
		if len(f.GPUIDs) == 1 {
			gpuID = f.GPUIDs[0]
		}
		s.gauge(findingOpen, 1, f.Simulated, f.FindingID, string(f.Kind), f.Node, gpuID,
			optional.OrZero(f.Workload), optional.OrZero(f.UserName), optional.OrZero(f.Scope), optional.OrZero(f.Cause))
	}

	for simulated, byKind := range counts {
		for _, kind := range inspect.Kinds() {
			s.gauge(findingCount, byKind[kind], simulated, string(kind))
		}
	}
}

func (s sink) workloads(workloads []inspect.WorkloadStatus) {
	type scope struct {
		name      string
		simulated bool
	}

	scopes := map[scope]*inspect.Usage{}
	for _, w := range workloads {
		key := scope{name: optional.OrZero(w.Scope), simulated: w.Simulated}
		if scopes[key] == nil {
			scopes[key] = &inspect.Usage{}
		}
		scopes[key].Add(w.Usage)
		s.usage(workloadUsage, w.Usage, w.Simulated, w.Workload, optional.OrZero(w.UserName), key.name)
	}

	for key, usage := range scopes {
		s.usage(scopeUsage, *usage, key.simulated, key.name)
	}
}

func (s sink) usage(series usageSeries, u inspect.Usage, simulated bool, values ...string) {
	labels := labelsOf(series.gpusUsed, simulated, values...)
	s.send(series.gpusUsed, u.GPUsUsed, labels)
	s.send(series.gpusAllocated, u.GPUsAllocated, labels)
	s.send(series.gpusUnused, u.GPUsUnused, labels)
	s.send(series.bytesUsed, u.BytesUsed, labels)
	s.send(series.bytesAllocated, u.BytesAllocated, labels)
}
