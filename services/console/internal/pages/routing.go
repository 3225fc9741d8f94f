package pages

import (
	"cmp"
	"slices"
	"time"

	"github.com/gpuyard/gpuyard/internal/optional"
	"github.com/gpuyard/gpuyard/internal/query"
	"github.com/gpuyard/gpuyard/internal/render"
	"github.com/gpuyard/gpuyard/services/console/internal/chart"
	"github.com/gpuyard/gpuyard/services/console/internal/live"
	"github.com/gpuyard/gpuyard/services/console/internal/show"
	"github.com/gpuyard/gpuyard/services/console/internal/ui"
)

// maxBusiestWorkers is how many workers the routing page lists. The report has them all.
const maxBusiestWorkers = 8

var requestTabs = []stateTab{
	{value: "", label: "Latest"},
	{value: "slowest", label: "Slowest"},
	{value: "queued", label: "Queued"},
	{value: "failed", label: "Not done"},
}

// routingPage shows the router's traffic in a range, its busiest workers, and a list of its requests.
func (s *site) routingPage(req *pageRequest) error {
	const lede = "Requests through the router. Open one to see why it went where it did."
	if err := req.begin("Routing", "Routing", lede); err != nil {
		return err
	}
	state, tabs, err := req.stateTabs(requestTabs)
	if err != nil {
		return err
	}

	traffic, err := s.readTraffic(req)
	if err != nil {
		return err
	}
	traffic, simulated := chooseRows(req, traffic, func(entry query.TrafficEntry) bool { return entry.Simulated })
	if len(traffic) == 0 {
		req.page.Add(ui.Empty{
			Icon:  "routing",
			Title: "No request " + req.timeRange.phrase(),
			Text: "Put the router in front of your vLLM or SGLang servers, with NATS to publish to." +
				" It records every request with its reasons.",
			Command: "gpuyard router --worker http://HOST:8000",
		})
		return nil
	}

	totals := filter(traffic, func(entry query.TrafficEntry) bool { return entry.Time == nil })
	req.page.Add(trafficStats(totals[0]))
	if req.pageNumber() == 1 {
		req.page.Add(trafficCharts(req.timeRange, traffic))
		if err := s.addBusiestWorkers(req, simulated); err != nil {
			return err
		}
	}

	listing := req.listing(simulated)
	listing.State = state
	requests, err := s.DB.ListRequests(req.ctx, listing)
	if err != nil {
		return err
	}
	req.page.Add(req.filters("Model, worker, tenant or id", tabs), requestsTable(req, requests))
	return nil
}

// readTraffic returns, for each dataset, an entry for each step that had requests, and one with no time for the total.
// If the reader chose no range, and all requests are recent, it narrows the range to them.
func (s *site) readTraffic(req *pageRequest) ([]query.TrafficEntry, error) {
	read := func() ([]query.TrafficEntry, error) {
		return s.DB.SumTraffic(req.ctx, req.timeRange.from, req.timeRange.to, req.timeRange.coarseStep())
	}

	traffic, err := read()
	steps := filter(traffic, func(entry query.TrafficEntry) bool { return entry.Time != nil })
	if err != nil || len(steps) == 0 || req.hasRange() {
		return traffic, err
	}

	first := slices.MinFunc(steps, func(a, b query.TrafficEntry) int { return a.Time.Compare(*b.Time) })
	req.suggestRange(*first.Time, req.now)
	if !req.hasRange() {
		return traffic, nil
	}

	if err := req.readRange(); err != nil {
		return nil, err
	}
	return read()
}

func trafficStats(total query.TrafficEntry) ui.Stats {
	return ui.Stats{
		{
			Label: "Requests",
			Value: formatInt(total.Requests),
			Note:  formatInt(total.Failed) + " failed or refused",
		},
		{
			Label: "First token",
			Value: show.Or(total.TTFTP50MS, show.Millis),
			Note:  "median, of streamed requests",
		},
		{
			Label: "First token, p95",
			Value: show.Or(total.TTFTP95MS, show.Millis),
			Note:  "1 in 20 takes longer",
		},
		{
			Label: "Queued",
			Value: show.Or(percentOf(&total.Queued, &total.Requests), show.FinePercent),
			Note:  "p95 wait " + show.Or(total.QueueP95MS, show.Millis),
		},
		{
			Label: "Cache hits",
			Value: show.Or(total.CacheHitPercent, show.Percent),
			Note:  "of prompt tokens",
		},
	}
}

// trafficCharts draws the rate of requests, and their time to the first token.
func trafficCharts(during timeRange, traffic []query.TrafficEntry) ui.Grid {
	base := during.emptyChart(during.coarseStep())
	base.GapName = "" // A step with no request is not a loss of data.

	line := func(name, style string, value func(query.TrafficEntry) *float64) chart.Series {
		values := base.Blank()
		for _, entry := range traffic {
			if entry.Time != nil {
				base.Set(values, *entry.Time, value(entry))
			}
		}
		return chart.Series{Name: name, Style: style, Values: values}
	}

	// The first step starts before the range and would read too low, so it is left out unless it is the only one.
	// The last step is not over yet, so its count is divided by the time that it has had.
	hasSeveralSteps := len(traffic) > 2 // One entry is the total.
	perMinute := func(stepStart time.Time, count int64) *float64 {
		if stepStart.Equal(base.From) && hasSeveralSteps {
			return nil
		}
		elapsed := max(min(base.Step, base.To.Sub(stepStart)), time.Second)
		return new(float64(count) / elapsed.Minutes())
	}
	allRate := func(entry query.TrafficEntry) *float64 { return perMinute(*entry.Time, entry.Requests) }
	failedRate := func(entry query.TrafficEntry) *float64 { return perMinute(*entry.Time, entry.Failed) }

	rates := []chart.Series{line("All", "c1 area", allRate)}
	if slices.ContainsFunc(traffic, func(entry query.TrafficEntry) bool { return entry.Failed > 0 }) {
		rates = append(rates, line("Failed or refused", "bad", failedRate))
	}

	median := line("Median", "c2 area", func(entry query.TrafficEntry) *float64 { return entry.TTFTP50MS })
	p95 := line("p95", "c4", func(entry query.TrafficEntry) *float64 { return entry.TTFTP95MS })
	return ui.Grid{
		drawChart(base, "Requests a minute", chart.Unit{Format: show.Number}, 0, rates...),
		drawChart(base, "Time to first token", chart.Unit{Format: show.Millis}, 0, median, p95),
	}
}

// addBusiestWorkers adds the first rows of the routing report by worker.
func (s *site) addBusiestWorkers(req *pageRequest, simulated bool) error {
	options := query.ReportOptions{Since: req.timeRange.from, Until: req.timeRange.to, By: "worker"}
	report, err := s.DB.Report(req.ctx, "routing", options)
	if err != nil {
		return err
	}

	// The report's last column is simulated.
	last := len(report.Columns) - 1
	rows := filter(report.Rows, func(row []render.Cell) bool { return (row[last].Value == "true") == simulated })
	table := req.reportTable("Busiest workers", report.Columns[:last], firstN(rows, maxBusiestWorkers), "", "")
	table.More = ui.Link{Text: "By model or tenant", URL: req.link("/reports/routing")}

	// A worker's name filters the list of requests on this page.
	for i, cells := range table.Rows {
		if worker := rows[i][0].Value; worker != "" {
			cells[0].URL = req.linkHere("q", worker)
		}
	}

	req.page.Add(table)
	return nil
}

func requestsTable(req *pageRequest, requests []query.RequestEntry) ui.Table {
	requests, pager := trimListing(req, requests)
	table := ui.Table{
		Title: "Requests",
		Pager: pager,
		Empty: req.noMatch(),
		Columns: []ui.Column{
			textColumn("Request"),
			textColumn("Status"),
			textColumn("Model"),
			textColumn("Tenant"),
			textColumn("Worker"),
			numberColumn("Prompt tokens"),
			numberColumn("Cached"),
			numberColumn("Queue"),
			numberColumn("First token"),
			numberColumn("Latency"),
			textColumn("Arrived"),
		},
	}

	for _, entry := range requests {
		id := ui.Cell{
			Text: live.Clip(cmp.Or(optional.OrZero(entry.RequestID), entry.RequestUID), shortRequestIDLength),
			URL:  req.link("/request", "id", entry.RequestUID),
			Mono: true,
		}

		table.Rows = append(table.Rows, []ui.Cell{
			id,
			stateCell(show.Text(entry.Status)),
			optionalCell(entry.Model),
			optionalCell(entry.Tenant),
			optionalCell(entry.Worker),
			numberCell(entry.PromptTokens, show.Number),
			textCell(formatShare(entry.CachedTokens, entry.PromptTokens)),
			numberCell(entry.QueueWaitMS, show.Millis),
			numberCell(entry.TTFTMS, show.Millis),
			numberCell(entry.LatencyMS, show.Millis),
			req.timeCell(entry.Time),
		})
	}
	return table
}
