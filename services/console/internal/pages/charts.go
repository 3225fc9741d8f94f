package pages

import (
	"context"
	"slices"
	"time"

	"github.com/gpuyard/gpuyard/internal/query"
	"github.com/gpuyard/gpuyard/services/console/internal/chart"
	"github.com/gpuyard/gpuyard/services/console/internal/show"
	"github.com/gpuyard/gpuyard/services/console/internal/ui"
)

// subject is the GPU, node or workload that a page is about. With no field set it is the fleet.
type subject struct{ gpu, node, workload string }

func (of subject) listing(v *visit, simulated bool, limit int) query.Listing {
	return query.Listing{From: v.span.from, To: v.span.to, GPU: of.gpu, Node: of.node, Workload: of.workload, Simulated: &simulated, Limit: limit}
}

// plotter draws the charts of one series.
type plotter struct {
	blank      chart.Chart
	points     []query.SeriesPoint
	ofWorkload bool
}

// newPlotter takes the step that the database granted, which may be coarser than the one asked for.
func newPlotter(w window, points []query.SeriesPoint, simulated bool, marks []chart.Mark) plotter {
	step := w.step()
	if len(points) > 0 {
		step = stepOf(points[0])
	}
	p := plotter{blank: w.chart(step), points: only(points, func(p query.SeriesPoint) bool { return p.Simulated == simulated })}
	if p.blank.Marks = marks; len(p.points) > 0 && p.points[0].Time.Equal(p.blank.From.Add(step)) {
		p.blank.From = p.points[0].Time // the range held only a sliver of the step before
	}
	return p
}

func (p plotter) line(name, style string, value func(query.SeriesPoint) *float64) chart.Series {
	values := p.blank.Blank()
	for _, point := range p.points {
		p.blank.Set(values, point.Time, value(point))
	}
	return chart.Series{Name: name, Style: style, Values: values}
}

func draw(c chart.Chart, title string, unit chart.Unit, top float64, series ...chart.Series) ui.Chart {
	c.Title, c.Unit, c.Max, c.Series = title, unit, top, series
	return ui.Chart{Plot: c.Layout()}
}

func (p plotter) utilization(title string) ui.Chart {
	return draw(p.blank, title, chart.Unit{Format: show.Percent}, 100,
		p.line("Mean", "c1 area", func(p query.SeriesPoint) *float64 { return p.UtilizationPercent }),
		p.line("Peak", "c1 faint", func(p query.SeriesPoint) *float64 { return p.PeakUtilizationPercent }))
}

// allocation draws GPUs used under GPUs allocated. Where the number of measured GPUs changes it draws that too,
// so that a silent node does not read as a lull.
func (p plotter) allocation(title string) ui.Chart {
	lines := []chart.Series{
		p.line("Used", "c1 area", func(p query.SeriesPoint) *float64 { return p.UsedGPUs }),
		p.line("Allocated", "c2 dashed", func(p query.SeriesPoint) *float64 { return p.AllocatedGPUs }),
	}
	var most int64
	for _, point := range p.points {
		most = max(most, point.GPUs)
	}
	if !p.ofWorkload && slices.ContainsFunc(p.points, func(p query.SeriesPoint) bool { return p.GPUs != most }) {
		lines = append(lines, p.line("Measured", "c6 faint", func(p query.SeriesPoint) *float64 { return show.Float(&p.GPUs) }))
	}
	return draw(p.blank, title, chart.Unit{Format: show.Number}, float64(most), lines...)
}

// memory draws use under its limit, which is the capacity or what was asked for.
func (p plotter) memory(limit string) ui.Chart {
	var most float64
	for _, point := range p.points {
		if point.MemoryTotalBytes != nil {
			most = max(most, float64(*point.MemoryTotalBytes))
		}
	}
	return draw(p.blank, "Memory", chart.Unit{Format: show.Bytes, Binary: true}, most,
		p.line("Used", "c2 area", func(p query.SeriesPoint) *float64 { return show.Float(p.MemoryUsedBytes) }),
		p.line(limit, "c6 dashed", func(p query.SeriesPoint) *float64 { return show.Float(p.MemoryTotalBytes) }))
}

func (p plotter) power() ui.Chart {
	return draw(p.blank, "Power", chart.Unit{Format: show.Watts}, 0, p.line("Mean", "c3 area", func(p query.SeriesPoint) *float64 { return p.PowerWatts }))
}

func (p plotter) temperature() ui.Chart {
	return draw(p.blank, "Temperature", chart.Unit{Format: show.Celsius}, 100, p.line("Highest", "c4", func(p query.SeriesPoint) *float64 { return p.TemperatureCelsius }))
}

// past reads a subject's series, and the faults and moves to mark on it.
func (s *site) past(v *visit, of subject, simulated bool) (plotter, []happening, error) {
	points, err := readSeries(v.ctx, s.DB, v.span, of)
	if err != nil {
		return plotter{}, nil, err
	}
	all, err := s.happenings(v, of, simulated)
	plot := newPlotter(v.span, points, simulated, marksOf(all))
	if plot.ofWorkload = of.workload != ""; plot.ofWorkload { // it may have been off the GPUs, or they unmeasured
		plot.blank.GapName = "Not seen"
	}
	return plot, all, err
}

// fixed is for a page with no range of its own, whose charts cannot be zoomed.
func (p plotter) fixed() plotter {
	p.blank.Marks = only(p.blank.Marks, func(m chart.Mark) bool { return m.Kind == "move" })
	return p
}

// readSeries reads whole steps from the first on, so that the chart's left edge is as true as the rest.
// Where a stretch was sampled less often than the step, it reads again at that pace, so that no false gaps show.
func readSeries(ctx context.Context, db *query.DB, w window, of subject) ([]query.SeriesPoint, error) {
	read := func(step time.Duration) ([]query.SeriesPoint, error) {
		return db.Series(ctx, query.SeriesOptions{Since: w.chart(step).From, Until: w.to, Step: step, GPUID: of.gpu, Node: of.node, Workload: of.workload})
	}
	points, err := read(w.step())
	if err != nil || !patchy(points) {
		return points, err
	}
	sampling, err := db.Sampling(ctx, query.Listing{From: w.from, To: w.to, GPU: of.gpu, Node: of.node, Workload: of.workload})
	if pace := time.Duration(sampling.LongestIntervalMS) * time.Millisecond * 95 / 100; err == nil && pace > stepOf(points[0]) { // ticks come a little late
		return read(pace)
	}
	return points, err
}

// patchy reports whether a series that was read from raw samples skips a step.
func patchy(points []query.SeriesPoint) bool {
	for i := 1; i < len(points); i++ {
		if step := stepOf(points[i]); step < time.Hour && points[i].Time.Sub(points[i-1].Time) > step {
			return true
		}
	}
	return false
}

func stepOf(p query.SeriesPoint) time.Duration { return time.Duration(p.StepSeconds) * time.Second }
