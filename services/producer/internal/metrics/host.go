package metrics

import (
	"cmp"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/gpuyard/gpuyard/internal/optional"
	"github.com/gpuyard/gpuyard/internal/readings"
	"github.com/gpuyard/gpuyard/libs/events"
)

var (
	hostLabelNames     = []string{"node", "simulated"}
	workloadLabelNames = []string{"node", "simulated", "scope", "workload", "user"}
)

// mapSeries serves one entry of a host's or a workload's map of readings.
type mapSeries struct {
	row  *readings.Reading
	desc *prometheus.Desc
}

// newMapSeries makes a series from each row of the table of readings that measures the subject.
func newMapSeries(of readings.Subject, prefix string, labels []string) (all []mapSeries) {
	for _, row := range readings.All() {
		if row.Of == of {
			desc := describe(prefix+row.Metric.Name, cmp.Or(row.Metric.Help, row.Description), labels)
			all = append(all, mapSeries{row: row, desc: desc})
		}
	}
	return all
}

// collectHost sends the readings of a node's host, and each workload's share of it.
func (c *Collector) collectHost(out sink, node snapshot) {
	simulated := strconv.FormatBool(node.Simulated)
	out.readings(c.hostSeries, node.Readings, node.Node, simulated)

	for _, w := range node.Workloads {
		out.readings(c.shareSeries, w.Readings, node.Node, simulated, scopeOf(w.Workload), w.Workload, optional.OrZero(w.UserName))
	}
}

func (s sink) readings(all []mapSeries, values events.Readings, labels ...string) {
	for _, series := range all {
		row := series.row
		if value := values[row.Key]; value != nil {
			s.send(series.desc, kindOf(row), new(row.Unit.Convert(*value, row.Metric.Unit)), labels)
		}
	}
}
