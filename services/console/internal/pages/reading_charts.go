package pages

import (
	"slices"
	"strconv"

	"github.com/gpuyard/gpuyard/internal/optional"
	"github.com/gpuyard/gpuyard/internal/query"
	"github.com/gpuyard/gpuyard/internal/readings"
	"github.com/gpuyard/gpuyard/services/console/internal/chart"
	"github.com/gpuyard/gpuyard/services/console/internal/live"
	"github.com/gpuyard/gpuyard/services/console/internal/show"
	"github.com/gpuyard/gpuyard/services/console/internal/ui"
)

const (
	// maxChartedOwners is how many of a GPU's largest owners get a line on the charts of its host.
	maxChartedOwners = 4
	// maxOtherCharts bounds the charts of readings that no group lists.
	maxOtherCharts = 6
)

// steadyCharts are drawn whenever one of their readings was measured.
var steadyCharts = []readingGroup{
	{title: "Activity", items: activityReadings},
	{title: "Clocks", items: []namedReading{{readings.SMClock, "SMs"}, {readings.MemoryClock, "Memory"}}},
}

// varyingCharts are drawn only if one of their readings changed in the range. The readings of a chart share a unit.
var varyingCharts = []readingGroup{
	{title: "Memory temperature", items: []namedReading{{readings.MemoryTemperature, "Mean"}}},
	{title: "Fan", items: []namedReading{{readings.FanSpeed, "Mean"}}},
	{title: "Video engines", items: []namedReading{{readings.Encoder, "Encoder"}, {readings.Decoder, "Decoder"}}},
	{title: "Performance state", items: []namedReading{{readings.PerformanceState, "Slowest; 0 is the fastest"}}},
	{title: "PCIe traffic", items: []namedReading{{readings.PCIeReceive, "Received"}, {readings.PCIeTransmit, "Sent"}}},
	{title: "NVLink traffic", items: []namedReading{{readings.NVLinkReceive, "Received"}, {readings.NVLinkTransmit, "Sent"}}},
	{title: "PCIe lanes", items: []namedReading{{readings.PCIeWidth, "In use"}}},
	{title: "NVLinks", items: []namedReading{{readings.NVLinksUp, "Up"}, {readings.NVLinksDown, "Down"}}},
	{title: "Time throttled in this range", items: throttleReadings},
	{title: "Memory errors in this range", items: memoryErrorReadings},
	{title: "PCIe errors in this range", items: []namedReading{{readings.PCIeReplays, "Replays"}}},
	{title: "NVLink errors in this range", items: nvlinkErrorReadings},
}

// readingPlotter draws the charts of a GPU's further readings.
type readingPlotter struct {
	base   chart.Chart
	series []query.ReadingSeries // those that no chart has taken yet
}

// readingCharts reads and draws a GPU's further readings, and the use of its host, on the steps of its other charts.
func (s *site) readingCharts(req *pageRequest, gpu *live.GPU, base chart.Chart, holders []query.HolderEntry) (ui.Grid, error) {
	var owners []string
	for _, holder := range firstN(holders, maxChartedOwners) {
		owners = append(owners, optional.OrZero(holder.Workload))
	}

	series, err := s.DB.Readings(req.ctx, query.ReadingOptions{
		Since:     base.From,
		Until:     base.To,
		Step:      base.Step,
		Node:      gpu.Node,
		GPUID:     gpu.ID,
		Workloads: owners,
		Simulated: gpu.Simulated,
	})
	if err != nil {
		return nil, err
	}

	p := readingPlotter{base: base, series: series}
	var grid ui.Grid
	for _, group := range steadyCharts {
		grid = append(grid, p.draw(group, false)...)
	}
	for _, group := range varyingCharts {
		grid = append(grid, p.draw(group, true)...)
	}

	host := append(p.hostCPU(owners), p.hostMemory(owners)...)
	return slices.Concat(grid, p.others(), host), nil
}

// take returns a series, which is empty if the reading was not measured, and leaves it out of others.
func (p *readingPlotter) take(row *readings.Reading, workload string) query.ReadingSeries {
	i := slices.IndexFunc(p.series, func(s query.ReadingSeries) bool { return s.Reading == row.Key && s.Workload == workload })
	if i < 0 {
		return query.ReadingSeries{}
	}

	series := p.series[i]
	p.series = slices.Delete(p.series, i, i+1)
	return series
}

// draw returns a group's chart, or none if it would have no line.
func (p *readingPlotter) draw(group readingGroup, onlyIfVarying bool) ui.Grid {
	var lines []chart.Series
	wanted := !onlyIfVarying
	for i, item := range group.items {
		series := p.take(item.Reading, "")
		values := valuesToDraw(item.Reading, series)
		changes := varies(values)
		if len(values) == 0 || item.Counter && !changes {
			continue
		}

		wanted = wanted || changes
		lines = append(lines, p.line(item.name, colour(i), series, values))
	}
	if !wanted || len(lines) == 0 {
		return nil
	}

	var top float64
	first := group.items[0]
	if first.Unit == readings.Percent || first.Unit == readings.Celsius {
		top = 100
	}
	return ui.Grid{drawChart(p.base, group.title, unitOf(first.Reading), top, lines...)}
}

// others draws the GPU's readings that vary, and that no chart has taken.
func (p *readingPlotter) others() (grid ui.Grid) {
	for _, series := range slices.Clone(p.series) {
		item := nameByKey(series.Reading)
		if len(grid) < maxOtherCharts {
			grid = append(grid, p.draw(readingGroup{title: item.name, items: []namedReading{item}}, true)...)
		}
	}
	return grid
}

func (p *readingPlotter) hostCPU(owners []string) ui.Grid {
	cores := highest(p.take(readings.HostCPUs, "").Peaks)
	percent := p.take(readings.HostCPU, "")

	var lines []chart.Series
	if cores > 0 && len(percent.Means) > 0 {
		busy := make([]float64, len(percent.Means))
		for i, mean := range percent.Means {
			busy[i] = cores * mean / 100
		}
		lines = append(lines, p.line("Whole host", "c6 area", percent, busy))
	}
	return p.drawHost("Host CPU cores in use", readings.WorkloadCPU, cores, owners, lines)
}

func (p *readingPlotter) hostMemory(owners []string) ui.Grid {
	capacity := highest(p.take(readings.HostMemoryTotal, "").Peaks)

	var lines []chart.Series
	if used := p.take(readings.HostMemoryUsed, ""); len(used.Means) > 0 {
		lines = append(lines, p.line("Whole host", "c6 area", used, used.Means))
	}
	return p.drawHost("Host memory", readings.WorkloadMemory, capacity, owners, lines)
}

// drawHost draws each owner's share over the lines of the whole host.
func (p *readingPlotter) drawHost(title string, share *readings.Reading, top float64, owners []string, lines []chart.Series) ui.Grid {
	for i, owner := range owners {
		if series := p.take(share, owner); len(series.Means) > 0 {
			lines = append(lines, p.line(show.ShortWorkload(owner), colour(i), series, series.Means))
		}
	}

	if len(lines) == 0 {
		return nil
	}
	return ui.Grid{drawChart(p.base, title, unitOf(share), top, lines...)}
}

// line places values at the times of a series.
func (p *readingPlotter) line(name, style string, series query.ReadingSeries, values []float64) chart.Series {
	line := chart.Series{Name: name, Style: style, Values: p.base.Blank()}
	for i, at := range series.Times {
		p.base.Set(line.Values, at, &values[i])
	}
	return line
}

// colour is the style of a chart's line by its place, from 0 to 7.
func colour(place int) string { return "c" + strconv.Itoa(place+1) }

// valuesToDraw gives a counter's growth, a code's highest value, and the mean of anything else.
func valuesToDraw(row *readings.Reading, series query.ReadingSeries) []float64 {
	switch {
	case row.Counter:
		return growth(series.Peaks)
	case row.Unit == readings.Code:
		return series.Peaks
	}
	return series.Means
}

// growth returns how much a counter has grown at each step since the first. One that falls has started again from 0.
func growth(counts []float64) []float64 {
	grown := make([]float64, len(counts))
	for i := 1; i < len(counts); i++ {
		step := counts[i] - counts[i-1]
		if step < 0 {
			step = counts[i]
		}
		grown[i] = grown[i-1] + step
	}
	return grown
}

func varies(values []float64) bool {
	return slices.ContainsFunc(values, func(value float64) bool { return value != values[0] })
}

// highest is 0 for no values.
func highest(values []float64) float64 {
	if len(values) == 0 {
		return 0
	}
	return slices.Max(values)
}
