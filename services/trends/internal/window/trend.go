package window

import (
	"fmt"
	"maps"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/gpuyard/gpuyard/libs/events"
)

const (
	seriesOverhead = 450 // bytes that a series takes in an event, besides its names
	// eventBudget leaves room for one more GPU, with every name and count at its limit.
	eventBudget = 500 << 10
	// rowSpreadUS allows for a log giving each row of one tick a time of its own.
	rowSpreadUS = 900_000
)

// trends sums up a closed window, in as few events as hold it.
func (w *window) trends(key Key, l *lane) (trends []*events.Trend) {
	size := eventBudget
	for _, id := range slices.Sorted(maps.Keys(w.gpus)) {
		series := w.seriesOf(id, key, l)
		if len(series) == 0 {
			continue
		}
		if size >= eventBudget {
			trends, size = append(trends, w.newTrend(key, len(trends), &series[0])), 0
		}
		last := trends[len(trends)-1]
		last.Series = append(last.Series, series...)
		size += sizeOf(series)
	}
	return trends
}

func (w *window) newTrend(key Key, part int, first *events.TrendSeries) *events.Trend {
	t := &events.Trend{Node: key.Node, WindowMS: w.length.Milliseconds(), Untimely: w.untimely && key.Import == ""}
	t.Type, t.TimeUnixUS, t.Simulated, t.Imported = events.TypeTrend, w.endUS(), key.Simulated, key.Import != ""
	// A file imported again gives the same trends. Another file of the node has other GPUs, or processes alone.
	file := ""
	if t.Imported {
		file = fmt.Sprint(first.GPUID, " ", first.Workload != nil)
	}
	t.ID = events.ContentID("trend", key.Node, fmt.Sprint(t.TimeUnixUS, t.WindowMS, part, t.Simulated, t.Imported, key.Ahead), file)
	return t
}

func (w *window) seriesOf(id string, key Key, l *lane) (all []events.TrendSeries) {
	g := w.gpus[id]
	var free *int64
	if g.device.total != nil && g.memoryUS > 0 {
		free = new(*g.device.total - g.memory)
	}
	add := func(sums *sums, workload *string, identity string) *events.TrendSeries {
		s := sums.series(float64(w.length.Milliseconds()))
		s.GPUID, s.Workload, s.MemoryTotalBytes = id, workload, g.device.total
		l.smoother(xxh3.HashString(identity)).Advance(&s, w.endUS(), free)
		all = append(all, s)
		return &all[len(all)-1]
	}
	slack := int64(0)
	if key.Import != "" {
		slack = rowSpreadUS
	}
	if g.lastUS > 0 {
		s, d := add(&g.sums, nil, id), g.device
		s.Vendor, s.Name, s.ParentGPUID, s.Health, s.AllocatedTo = d.vendor, d.name, d.parent, d.health, d.allocatedTo
		s.Ended = g.lastUS+slack < w.lastUS
	}
	for _, name := range slices.Sorted(maps.Keys(g.workloads)) {
		sums := g.workloads[name]
		add(sums, &name, id+"\x00"+name).Ended = sums.lastUS+slack < g.listedUS
	}
	return all
}

func (s *sums) series(windowMS float64) events.TrendSeries {
	series := events.TrendSeries{Coverage: min(s.measuredMS/windowMS, 1)}
	if s.loadMS > 0 {
		series.MeanPercent, series.PeakPercent = new(min(s.load/s.loadMS, s.peak)), new(s.peak)
	}
	if s.memoryUS > 0 {
		series.MemoryUsedBytes, series.MemoryPeakBytes = new(s.memory), new(s.memoryAtTop)
	}
	return series
}

func sizeOf(series []events.TrendSeries) (bytes int) {
	for _, s := range series {
		bytes += seriesOverhead + len(s.GPUID)
		if s.Workload != nil {
			bytes += len(*s.Workload)
		} else {
			bytes += MaxName * (4 + len(s.AllocatedTo))
		}
	}
	return bytes
}
