package window

import (
	"fmt"
	"maps"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/gpuyard/gpuyard/internal/readings"
	"github.com/gpuyard/gpuyard/libs/events"
)

const (
	// seriesOverhead is the bytes that a series takes in an event, besides its names.
	seriesOverhead = 450
	// namesPerDevice counts a GPU's vendor, model, parent and health.
	namesPerDevice = 4
	// eventBudget is the size at which the next GPU goes into a new event. It leaves room for one more GPU, with every
	// name and count at its limit.
	eventBudget = 500 << 10
	// importSlackUS allows for a log that gives each row of one tick a time of its own.
	importSlackUS = 900_000
)

// trends sums up a closed window, in as few events as hold it. The series of one GPU stay in one event.
func (w *window) trends(key Key, l *lane) []*events.Trend {
	var trends []*events.Trend
	size := 0 // of the last event

	for _, id := range slices.Sorted(maps.Keys(w.gpus)) {
		series := w.seriesOf(id, key, l)
		if len(series) == 0 {
			continue
		}

		if len(trends) == 0 || size >= eventBudget {
			trends = append(trends, w.newTrend(key, len(trends), &series[0]))
			size = 0
		}

		last := trends[len(trends)-1]
		last.Series = append(last.Series, series...)
		size += sizeOf(series)
	}
	return trends
}

// newTrend begins one of a window's events. Its id comes from what it covers, so the same window always gets the same.
func (w *window) newTrend(key Key, part int, first *events.TrendSeries) *events.Trend {
	imported := key.Import != ""

	t := &events.Trend{Node: key.Node, WindowMS: w.length.Milliseconds(), Untimely: w.untimely && !imported}
	t.Type = events.TypeTrend
	t.TimeUnixUS = w.endUS()
	t.Simulated = key.Simulated
	t.Imported = imported

	// A file that is imported again must give the same ids, and another file of the same node different ones. Such a
	// file has other GPUs, or only processes, so the first series tells the two apart.
	file := ""
	if imported {
		file = fmt.Sprint(first.GPUID, " ", first.Workload != nil)
	}

	covered := fmt.Sprint(t.TimeUnixUS, t.WindowMS, part, t.Simulated, t.Imported, key.Ahead)
	t.ID = events.ContentID("trend", key.Node, covered, file)
	return t
}

// seriesOf returns a GPU's own series and then its workloads', and advances the smoothing of each in the lane.
func (w *window) seriesOf(id string, key Key, l *lane) (all []events.TrendSeries) {
	g := w.gpus[id]

	var freeBytes *int64
	if g.device.totalBytes != nil && g.memoryUS > 0 {
		freeBytes = new(*g.device.totalBytes - g.memory)
	}

	smoothed := func(sums *sums, workload *string, identity string) events.TrendSeries {
		s := sums.series(float64(w.length.Milliseconds()))
		s.GPUID = id
		s.Workload = workload
		s.MemoryTotalBytes = g.device.totalBytes
		l.smoother(xxh3.HashString(identity)).Advance(&s, w.endUS(), freeBytes)
		round(&s)
		return s
	}

	// A series has ended if a later measurement came without it.
	var slackUS int64
	if key.Import != "" {
		slackUS = importSlackUS
	}

	if g.lastUS > 0 { // else only its processes were measured
		s := smoothed(&g.sums, nil, id)
		s.Vendor = g.device.vendor
		s.Name = g.device.name
		s.ParentGPUID = g.device.parentGPUID
		s.Health = g.device.health
		s.AllocatedTo = g.device.allocatedTo
		s.Ended = g.lastUS+slackUS < w.lastUS
		all = append(all, s)
	}

	for _, name := range slices.Sorted(maps.Keys(g.workloads)) {
		sums := g.workloads[name]
		s := smoothed(sums, &name, id+"\x00"+name)
		s.Ended = sums.lastUS+slackUS < g.lastListedUS
		all = append(all, s)
	}
	return all
}

// round rounds a series' figures to 0.01. The smoothing has taken them in by then, and keeps all its digits.
func round(s *events.TrendSeries) {
	if s.Coverage > 0 {
		s.Coverage = max(readings.Hundredths(s.Coverage), 0.01) // 0 would say that nothing was measured
	}

	for _, figure := range []*float64{
		s.MeanPercent, s.PeakPercent, s.LevelPercent, s.SlopePercentPerHour,
		s.ForecastPercent, s.ForecastErrorPercent, s.MemoryGrowthBytesPerSecond, s.SecondsUntilFull,
	} {
		if figure != nil {
			*figure = readings.Hundredths(*figure)
		}
	}
}

// sizeOf returns the most bytes that the series can take in an event.
func sizeOf(series []events.TrendSeries) (bytes int) {
	for _, s := range series {
		bytes += seriesOverhead + len(s.GPUID)
		if s.Workload != nil {
			bytes += len(*s.Workload)
		} else {
			bytes += MaxName * (namesPerDevice + len(s.AllocatedTo))
		}
	}
	return bytes
}
