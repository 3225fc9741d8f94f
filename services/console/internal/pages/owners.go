package pages

import (
	"cmp"
	"net/url"
	"slices"
	"strings"

	"github.com/gpuyard/gpuyard/internal/query"
	"github.com/gpuyard/gpuyard/internal/render"
	"github.com/gpuyard/gpuyard/services/console/internal/live"
	"github.com/gpuyard/gpuyard/services/console/internal/show"
	"github.com/gpuyard/gpuyard/services/console/internal/ui"
)

const (
	maxLabelKeys = 6
	// lowUse is the utilisation under which an owner's figure is picked out.
	lowUse = 10
)

func (s *site) owners(v *visit) error {
	if recent, err := s.background.recent.get(v.now); err == nil && !v.choseRange() && recent.span.name != defaultRange {
		v.params.Set("range", recent.span.name) // the fleet's history is that short
	}
	if err := v.begin("Owners", "Owners", "Used against allocated GPU time. A shared GPU is split among its owners, and unmeasured time is left out."); err != nil {
		return err
	}
	s.useWholeHours(v)
	report, options, err := reportRequest(v, "usage")
	if err != nil {
		return err
	}
	rows, err := s.DB.Usage(v.ctx, options)
	if err != nil {
		return err
	}
	rows, simulated := chosen(v, rows, func(r query.UsageRow) bool { return r.Simulated })
	if len(rows) == 0 {
		v.page.Add(ui.Empty{Icon: "owners", Title: "No GPU was measured " + v.span.words(), Command: "gpuyard producer", Link: v.allTimeLink(),
			Text: "Choose a longer range, or run a producer on each GPU machine. It names the pod, container, job or user behind each process."})
		return nil
	}
	v.page.Actions = []ui.Link{v.csvLink("usage")}
	tabs, err := s.groupings(v, report)
	v.page.Add(usageStats(rows), v.filters("Filter by name", tabs), usageTable(v, rows, options.By))
	if err != nil || v.pageNumber() > 1 {
		return err
	}
	points, err := readSeries(v.ctx, s.DB, v.span, subject{})
	if err == nil {
		plot := newPlotter(v.span, points, simulated, nil)
		v.page.Blocks = slices.Insert(v.page.Blocks, len(v.page.Blocks)-2, ui.Block(plot.allocation("GPUs used and allocated, whole fleet")))
	}
	return err
}

func usageStats(rows []query.UsageRow) ui.Stats {
	sum := func(value func(query.UsageRow) *float64) (total *float64) {
		for _, r := range rows {
			total = live.Add(total, value(r))
		}
		return total
	}
	all, allocated := sum(func(r query.UsageRow) *float64 { return &r.GPUHours }), sum(func(r query.UsageRow) *float64 { return r.AllocatedGPUHours })
	used := sum(func(r query.UsageRow) *float64 { return r.UsedGPUHours })
	cost := ui.Stat{Label: "Cost", Value: show.Dash, Note: "set prices with gpuyard db price"}
	if !slices.ContainsFunc(rows, func(r query.UsageRow) bool { return r.Cost == nil }) {
		cost.Value = show.Or(sum(func(r query.UsageRow) *float64 { return r.Cost }), show.Money)
		cost.Note = show.Or(sum(func(r query.UsageRow) *float64 { return r.UnusedCost }), show.Money) + " of it did no work"
	}
	return ui.Stats{
		{Label: "GPU-hours measured", Value: show.Or(all, show.Number), Note: "across the fleet"},
		{Label: "Allocated", Value: show.Or(allocated, show.Number), Note: show.Or(percentOf(allocated, all), show.Percent) + " of measured"},
		{Label: "Used", Value: show.Or(used, show.Number), Note: show.Or(percentOf(used, all), show.Percent) + " of measured"},
		{Label: "Energy", Value: show.Or(sum(func(r query.UsageRow) *float64 { return r.EnergyKWh }), show.Number), Note: "kWh"},
		cost,
	}
}

// usageSorts names the columns of the usage table. The bar has no order of its own.
var usageSorts = []string{"name", "", "used", "allocated", "utilization", "memory", "cost", "unused_cost"}

func usageKey(r query.UsageRow, column int) render.Cell {
	if column == 0 {
		return render.Maybe(r.Name, render.Text)
	}
	numbers := []*float64{r.UsedGPUHours, r.AllocatedGPUHours, r.UtilizationPercent, show.Float(r.PeakMemoryBytes), r.Cost, r.UnusedCost}
	return render.Maybe(numbers[column-2], render.Float)
}

func usageTable(v *visit, rows []query.UsageRow, by string) ui.Table {
	var most float64
	for _, r := range rows {
		most = max(most, live.Rank(r.AllocatedGPUHours), live.Rank(r.UsedGPUHours))
	}
	text := strings.ToLower(v.text())
	sortRows(v, rows, usageSorts, usageKey)
	rows, pager := pageOf(v, only(rows, func(r query.UsageRow) bool { return strings.Contains(strings.ToLower(orEmpty(r.Name)), text) }), pageRows)
	table := ui.Table{Title: "GPU-hours", Legend: usageLegend, Pager: pager, Empty: v.noMatch(),
		Columns: append([]ui.Column{{Name: groupingName(by)}}, columns("Used against allocated=", "Used>", "Allocated>", "Utilisation>", "Peak memory>", "Cost>", "Unused cost>")...)}
	v.sortable(table.Columns, usageSorts)
	for _, r := range rows {
		bar := usageBar("c1", r.UsedGPUHours, r.AllocatedGPUHours, most)
		if orEmpty(r.Name) == query.NoOwner {
			bar = usageBar("c6", r.UsedGPUHours, &r.GPUHours, most)
		}
		utilization := figure(r.UtilizationPercent, show.Percent)
		if r.UtilizationPercent != nil && *r.UtilizationPercent < lowUse && orEmpty(r.Name) != query.NoOwner {
			utilization.Tone = ui.Warn
		}
		table.Rows = append(table.Rows, []ui.Cell{v.groupCell(by, orEmpty(r.Name)), bar,
			figure(r.UsedGPUHours, show.Number), figure(r.AllocatedGPUHours, show.Number), utilization,
			figure(r.PeakMemoryBytes, show.Bytes), figure(r.Cost, show.Money), figure(r.UnusedCost, show.Money)})
	}
	return table
}

// groupCell links a row of a grouped report to the page that says more about it.
func (v *visit) groupCell(by, name string) ui.Cell {
	switch {
	case name == "" || name == query.NoOwner:
		return plain(cmp.Or(name, show.Dash))
	case by == "workload":
		return v.workloadCell(name)
	case by == "node":
		return v.nodeCell(name)
	case by == "gpu":
		return v.gpuCell(name)
	case by == "scope":
		return ui.Cell{Text: name, URL: v.link("/owners", "q", ":"+name+"/")}
	case by == "user":
		return ui.Cell{Text: name, URL: "/?q=" + url.QueryEscape(name)}
	}
	return plain(name)
}

// groupings returns a tab for each way to group a report, with one for each label that workloads carry.
func (s *site) groupings(v *visit, report query.Report) (tabs []ui.Link, err error) {
	present := cmp.Or(v.param("by"), report.By[0])
	for _, by := range report.By {
		names := []string{by}
		if by == "label:KEY" {
			if names, err = s.DB.ListLabelKeys(v.ctx, maxLabelKeys); err != nil {
				return tabs, err
			}
			for i := range names {
				names[i] = "label:" + names[i]
			}
		}
		for _, name := range names {
			tabs = append(tabs, v.tab("by", present, name, groupingName(name)))
		}
	}
	return tabs, nil
}

func groupingName(by string) string {
	if key, isLabel := strings.CutPrefix(by, "label:"); isLabel {
		return "Label " + key
	}
	return heading(by)
}
