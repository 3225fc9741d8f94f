package pages

import (
	"context"
	"errors"
	"net/http"

	"github.com/gpuyard/gpuyard/internal/optional"
	"github.com/gpuyard/gpuyard/internal/query"
	"github.com/gpuyard/gpuyard/internal/render"
	"github.com/gpuyard/gpuyard/services/console/internal/live"
	"github.com/gpuyard/gpuyard/services/console/internal/show"
	"github.com/gpuyard/gpuyard/services/console/internal/ui"
)

// lowUsePercent is the utilisation under which an owner's figure is highlighted.
const lowUsePercent = 10

// ownersPage shows the usage report, with its totals and a chart of the whole fleet.
func (s *site) ownersPage(req *pageRequest) error {
	// If a small fleet's history is shorter than the default range, the range shrinks to fit it.
	if !req.hasRange() && s.Tracker.Size() <= largeFleet {
		recent, err := s.background.recent.get(req.now)
		if err == nil && recent.timeRange.name != defaultRange {
			req.params.Set("range", recent.timeRange.name)
		}
	}

	const lede = "Used against allocated GPU time. A shared GPU is split among its owners, and unmeasured time is left out."
	if err := req.begin("Owners", "Owners", lede); err != nil {
		return err
	}
	s.useWholeHours(req)
	report, options, err := readReportOptions(req, "usage")
	if err != nil {
		return err
	}

	// The three reads run side by side.
	s.background.labelKeys.start()
	series := startFleetRead(s, req, s.background.series, "", func(ctx context.Context, during timeRange) ([]query.SeriesPoint, error) {
		return readSeries(ctx, s.DB, during, subject{})
	})
	rows, err := s.readUsage(req, options)
	if err != nil {
		return err
	}
	rows, simulated := chooseRows(req, rows, func(row query.UsageRow) bool { return row.Simulated })
	if len(rows) == 0 {
		req.page.Add(ui.Empty{
			Icon:  "owners",
			Title: "No GPU was measured " + req.timeRange.phrase(),
			Text: "Choose a longer range, or run a producer on each GPU machine." +
				" It names the pod, container, job or user behind each process.",
			Command: "gpuyard producer",
			Link:    req.allTimeLink(),
		})
		return nil
	}

	req.page.Actions = []ui.Link{req.csvLink("usage")}
	req.page.Add(usageStats(rows))

	// The table is shown even if the chart above it fails, or is slow.
	if req.pageNumber() == 1 {
		err = addWhenRead(req, series, func(points []query.SeriesPoint) ui.Block {
			return newPlotter(req.timeRange, points, simulated, nil).allocation("GPUs used and allocated, whole fleet")
		})
	}
	req.page.Add(req.filters("Filter by name", s.groupingTabs(req, report)), usageTable(req, rows, options.By))
	return err
}

// readUsage sums the page's range. The rows may be shared with other requests, and must not be changed.
func (s *site) readUsage(req *pageRequest, options query.ReportOptions) ([]query.UsageRow, error) {
	key := options.By + " " + options.Split
	pending := startFleetRead(s, req, s.background.usage, key, func(ctx context.Context, during timeRange) ([]query.UsageRow, error) {
		return s.DB.Usage(ctx, during.applyTo(options))
	})

	rows, err := pending(req.now.Add(pageTimeout))
	if errors.Is(err, errNotYet) {
		req.refreshEvery(liveInterval)
		return nil, &problem{
			status: http.StatusServiceUnavailable,
			title:  "The fleet is still being summed",
			text:   "This page updates itself. A shorter range is quicker.",
		}
	}
	return rows, err
}

// addWhenRead adds a chart, unless draw gives none. If the read is slow it adds a notice, and the page looks again soon.
func addWhenRead[T any](req *pageRequest, pending pendingRead[T], draw func(T) ui.Block) error {
	result, err := pending(req.now.Add(maxWait))
	switch {
	case errors.Is(err, errNotYet):
		req.page.Add(ui.Notice{Tone: ui.Quiet, Text: "The chart is still being read."})
		req.refreshEvery(liveInterval)
	case err != nil:
		return err
	default:
		if block := draw(result); block != nil {
			req.page.Add(block)
		}
	}
	return nil
}

func usageStats(rows []query.UsageRow) ui.Stats {
	var measured, allocated, used, energy, cost, unusedCost *float64
	allPriced := true
	for _, row := range rows {
		measured = live.Add(measured, &row.GPUHours)
		allocated = live.Add(allocated, row.AllocatedGPUHours)
		used = live.Add(used, row.UsedGPUHours)
		energy = live.Add(energy, row.EnergyKWh)
		cost = live.Add(cost, row.Cost)
		unusedCost = live.Add(unusedCost, row.UnusedCost)
		allPriced = allPriced && row.Cost != nil
	}

	// A sum that left out the rows with no price would be too low, so none is shown then.
	costStat := ui.Stat{Label: "Cost", Value: show.Dash, Note: "set prices with gpuyard db price"}
	if allPriced {
		costStat.Value = show.Or(cost, show.Money)
		costStat.Note = show.Or(unusedCost, show.Money) + " of it did no work"
	}

	return ui.Stats{
		{
			Label: "GPU-hours measured",
			Value: show.Or(measured, show.Number),
			Note:  "across the fleet",
		},
		{
			Label: "Allocated",
			Value: show.Or(allocated, show.Number),
			Note:  formatShare(allocated, measured) + " of measured",
		},
		{
			Label: "Used",
			Value: show.Or(used, show.Number),
			Note:  formatShare(used, measured) + " of measured",
		},
		{
			Label: "Energy",
			Value: show.Or(energy, show.Number),
			Note:  "kWh",
		},
		costStat,
	}
}

// usageSorts has the value of the parameter sort for each column of the usage table. The bar cannot be sorted by.
var usageSorts = []string{"name", "", "used", "allocated", "utilization", "memory", "cost", "unused_cost"}

// usageSortKey returns the value by which a row is sorted in one column of the usage table.
func usageSortKey(row query.UsageRow, column int) render.Cell {
	var number *float64
	switch usageSorts[column] {
	case "name":
		return render.Maybe(row.Name, render.Text)
	case "used":
		number = row.UsedGPUHours
	case "allocated":
		number = row.AllocatedGPUHours
	case "utilization":
		number = row.UtilizationPercent
	case "memory":
		number = show.Float(row.PeakMemoryBytes)
	case "cost":
		number = row.Cost
	case "unused_cost":
		number = row.UnusedCost
	}
	return render.Maybe(number, render.Float)
}

// usageTable sorts the rows in place, and shows one page of those that match the search text.
func usageTable(req *pageRequest, rows []query.UsageRow, by string) ui.Table {
	// The scale comes from all rows, so that bars compare across pages and filters.
	var scale float64
	for _, row := range rows {
		scale = max(scale, live.Rank(row.AllocatedGPUHours), live.Rank(row.UsedGPUHours))
	}

	sortRows(req, rows, usageSorts, usageSortKey)
	text := req.searchText()
	matches := containing(text)
	matching := filter(rows, func(row query.UsageRow) bool { return matches(optional.OrZero(row.Name)) })
	shown, pager := pageOf(req, matching, pageRows)

	table := ui.Table{
		Title:  "GPU-hours",
		Legend: usageLegend,
		Pager:  pager,
		Empty:  req.noMatch(),
		Columns: []ui.Column{
			textColumn(groupingName(by)),
			barColumn("Used against allocated"),
			numberColumn("Used"),
			numberColumn("Allocated"),
			numberColumn("Utilisation"),
			numberColumn("Peak memory"),
			numberColumn("Cost"),
			numberColumn("Unused cost"),
		},
	}
	req.makeSortable(table.Columns, usageSorts)

	for _, row := range shown {
		table.Rows = append(table.Rows, usageCells(req, &table, row, by, scale))
	}
	return table
}

func usageCells(req *pageRequest, table *ui.Table, row query.UsageRow, by string, scale float64) []ui.Cell {
	name := optional.OrZero(row.Name)
	bar := usageBar("c1", row.UsedGPUHours, row.AllocatedGPUHours, scale)
	utilization := utilizationCell(table, row.UtilizationPercent)

	if name == query.NoOwner {
		// Nothing is allocated to this row, so its bar is grey and shows the measured hours.
		bar = usageBar("c6", row.UsedGPUHours, &row.GPUHours, scale)
	} else if row.UtilizationPercent != nil && *row.UtilizationPercent < lowUsePercent {
		utilization.Tone = ui.Warn
	}

	return []ui.Cell{
		req.groupCell(by, name),
		bar,
		numberCell(row.UsedGPUHours, show.Number),
		numberCell(row.AllocatedGPUHours, show.Number),
		utilization,
		numberCell(row.PeakMemoryBytes, show.Bytes),
		numberCell(row.Cost, show.Money),
		numberCell(row.UnusedCost, show.Money),
	}
}
