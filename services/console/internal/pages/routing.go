package pages

import (
	"cmp"
	"slices"
	"time"

	"github.com/gpuyard/gpuyard/internal/query"
	"github.com/gpuyard/gpuyard/internal/render"
	"github.com/gpuyard/gpuyard/services/console/internal/chart"
	"github.com/gpuyard/gpuyard/services/console/internal/live"
	"github.com/gpuyard/gpuyard/services/console/internal/show"
	"github.com/gpuyard/gpuyard/services/console/internal/ui"
)

// busiest is how many models, workers or tenants the routing page lists. The report has them all.
const busiest = 8

func (s *site) routing(v *visit) error {
	if err := v.begin("Routing", "Routing", "Requests through the router. Open one to see why it went where it did."); err != nil {
		return err
	}
	state, tabs, err := v.stateTabs("", "Latest", "slowest", "Slowest", "queued", "Queued", "failed", "Not done")
	if err != nil {
		return err
	}
	traffic, err := s.traffic(v)
	if err != nil {
		return err
	}
	traffic, simulated := chosen(v, traffic, func(t query.TrafficEntry) bool { return t.Simulated })
	if len(traffic) == 0 {
		v.page.Add(ui.Empty{Icon: "routing", Title: "No request " + v.span.words(), Command: "gpuyard router --worker http://HOST:8000",
			Text: "Put the router in front of your vLLM or SGLang servers, with NATS to publish to. It records every request with its reasons."})
		return nil
	}
	v.page.Add(trafficStats(only(traffic, func(t query.TrafficEntry) bool { return t.Time == nil })[0]))
	if v.pageNumber() == 1 {
		v.page.Add(trafficCharts(v.span.chart(v.span.coarseStep()), traffic))
		if err := s.busiestWorkers(v, simulated); err != nil {
			return err
		}
	}
	l := v.listing(simulated)
	l.State = state
	requests, err := s.DB.ListRequests(v.ctx, l)
	if err == nil {
		v.page.Add(v.filters("Model, worker, tenant or id", tabs), requestsTable(v, requests))
	}
	return err
}

// traffic reads the range's requests. If the default range has them only near its end, it narrows the range to them.
func (s *site) traffic(v *visit) ([]query.TrafficEntry, error) {
	traffic, err := s.DB.SumTraffic(v.ctx, v.span.from, v.span.to, v.span.coarseStep())
	steps := only(traffic, func(t query.TrafficEntry) bool { return t.Time != nil })
	if err != nil || len(steps) == 0 || v.choseRange() {
		return traffic, err
	}
	first := slices.MinFunc(steps, func(a, b query.TrafficEntry) int { return a.Time.Compare(*b.Time) })
	if v.suggestRange(*first.Time, v.now); !v.choseRange() {
		return traffic, nil
	}
	if err := v.useRange(); err != nil {
		return nil, err
	}
	return s.traffic(v)
}

func trafficStats(t query.TrafficEntry) ui.Stats {
	return ui.Stats{
		{Label: "Requests", Value: whole(t.Requests), Note: whole(t.Failed) + " failed or refused"},
		{Label: "First token", Value: show.Or(t.TTFTP50MS, show.Millis), Note: "median, of streamed requests"},
		{Label: "First token, p95", Value: show.Or(t.TTFTP95MS, show.Millis), Note: "1 in 20 takes longer"},
		{Label: "Queued", Value: show.Or(percentOf(&t.Queued, &t.Requests), show.FinePercent), Note: "p95 wait " + show.Or(t.QueueP95MS, show.Millis)},
		{Label: "Cache hits", Value: show.Or(t.CacheHitPercent, show.Percent), Note: "of prompt tokens"},
	}
}

func trafficCharts(c chart.Chart, traffic []query.TrafficEntry) ui.Grid {
	c.GapName = "" // a step with no request is no loss of data
	line := func(name, style string, value func(query.TrafficEntry) *float64) chart.Series {
		values := c.Blank()
		for _, t := range traffic {
			if t.Time != nil {
				c.Set(values, *t.Time, value(t))
			}
		}
		return chart.Series{Name: name, Style: style, Values: values}
	}
	// The last step has had only part of its time, and so has the first, which starts before the range.
	rate := func(t query.TrafficEntry, n int64) *float64 {
		if t.Time.Equal(c.From) && len(traffic) > 2 {
			return nil
		}
		return new(float64(n) / max(min(c.Step, c.To.Sub(*t.Time)), time.Second).Minutes())
	}
	rates := []chart.Series{line("All", "c1 area", func(t query.TrafficEntry) *float64 { return rate(t, t.Requests) })}
	if slices.ContainsFunc(traffic, func(t query.TrafficEntry) bool { return t.Failed > 0 }) {
		rates = append(rates, line("Failed or refused", "bad", func(t query.TrafficEntry) *float64 { return rate(t, t.Failed) }))
	}
	return ui.Grid{
		draw(c, "Requests a minute", chart.Unit{Format: show.Number}, 0, rates...),
		draw(c, "Time to first token", chart.Unit{Format: show.Millis}, 0,
			line("Median", "c2 area", func(t query.TrafficEntry) *float64 { return t.TTFTP50MS }),
			line("p95", "c4", func(t query.TrafficEntry) *float64 { return t.TTFTP95MS })),
	}
}

func (s *site) busiestWorkers(v *visit, simulated bool) error {
	report, err := s.DB.Report(v.ctx, "routing", query.ReportOptions{Since: v.span.from, Until: v.span.to, By: "worker"})
	if err != nil {
		return err
	}
	last := len(report.Columns) - 1
	rows := only(report.Rows, func(row []render.Cell) bool { return (row[last].Value == "true") == simulated })
	table := v.reportTable("Busiest workers", report.Columns[:last], rows[:min(len(rows), busiest)], "")
	table.More = ui.Link{Text: "By model or tenant", URL: v.link("/reports/routing")}
	for i, row := range table.Rows {
		if worker := rows[i][0].Value; worker != "" {
			row[0].URL = v.with("q", worker)
		}
	}
	v.page.Add(table)
	return nil
}

func requestsTable(v *visit, requests []query.RequestEntry) ui.Table {
	requests, pager := trim(v, requests)
	table := ui.Table{Title: "Requests", Pager: pager, Empty: v.noMatch(),
		Columns: columns("Request", "Status", "Model", "Tenant", "Worker", "Prompt tokens>", "Cached>", "Queue>", "First token>", "Latency>", "Arrived")}
	for _, r := range requests {
		id := ui.Cell{Text: live.Clip(cmp.Or(orEmpty(r.RequestID), r.RequestUID), 2*shortID), URL: v.link("/request", "id", r.RequestUID), Mono: true}
		table.Rows = append(table.Rows, []ui.Cell{id, stateCell(show.Text(r.Status)), words(r.Model), words(r.Tenant), words(r.Worker),
			figure(r.PromptTokens, show.Number), figure(percentOf(r.CachedTokens, r.PromptTokens), show.Percent),
			figure(r.QueueWaitMS, show.Millis), figure(r.TTFTMS, show.Millis), figure(r.LatencyMS, show.Millis), v.timeCell(r.Time)})
	}
	return table
}
