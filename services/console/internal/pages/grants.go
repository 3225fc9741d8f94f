package pages

import (
	"github.com/gpuyard/gpuyard/internal/optional"
	"github.com/gpuyard/gpuyard/internal/query"
	"github.com/gpuyard/gpuyard/services/console/internal/live"
	"github.com/gpuyard/gpuyard/services/console/internal/show"
	"github.com/gpuyard/gpuyard/services/console/internal/ui"
)

var grantTabs = []stateTab{
	{value: "", label: "All"},
	{value: "waiting", label: "Waiting"},
	{value: "held", label: "Held"},
	{value: "ended", label: "Ended"},
	{value: "refused", label: "Refused"},
}

// grantsPage lists the grants of a range under their totals.
func (s *site) grantsPage(req *pageRequest) error {
	const lede = "Who was given GPU memory, who waits, and how much of it they used."
	if err := req.begin("Grants", "Grants", lede); err != nil {
		return err
	}
	state, tabs, err := req.stateTabs(grantTabs)
	if err != nil {
		return err
	}

	totals, err := s.DB.SumGrants(req.ctx, req.listing(false))
	if err != nil {
		return err
	}
	totals, simulated := chooseRows(req, totals, func(t query.GrantTotals) bool { return t.Simulated })
	if len(totals) == 0 {
		req.page.Add(ui.Empty{
			Icon:    "grants",
			Title:   "No grant " + req.timeRange.phrase(),
			Text:    "Run a job under a grant. It waits until its memory is free on a GPU, and then shows here.",
			Command: "gpuyard run --memory 20GiB -- python train.py",
		})
		return nil
	}

	listing := req.listing(simulated)
	listing.State = state
	grants, err := s.DB.ListGrants(req.ctx, listing)
	if err != nil {
		return err
	}

	grants, pager := trimListing(req, grants)
	table := grantsTable(req, grants)
	table.Pager = pager
	table.Empty = req.noMatch()
	req.page.Add(grantTotalsStats(totals[0]), req.filters("Workload, user, node or id", tabs), table)
	return nil
}

func grantTotalsStats(totals query.GrantTotals) ui.Stats {
	return ui.Stats{
		{
			Label: "Held",
			Value: formatInt(totals.Held),
			Note:  show.Bytes(totals.HeldBytes) + " in all",
		},
		{
			Label: "Waiting",
			Value: formatInt(totals.Waiting),
			Note:  "in the queue",
			Tone:  toneIfAny(totals.Waiting, ui.Info),
		},
		{
			Label: "Ended",
			Value: formatInt(totals.Ended),
			Note:  "released or expired",
		},
		{
			Label: "Refused",
			Value: formatInt(totals.Refused),
			Note:  "or cancelled",
			Tone:  toneIfAny(totals.Refused, ui.Warn),
		},
		{
			Label: "Median wait",
			Value: show.Or(totals.MedianWaitMS, show.Millis),
			Note:  "longest " + show.Or(totals.LongestWaitMS, show.Millis),
		},
	}
}

func grantsTable(req *pageRequest, grants []query.GrantEntry) ui.Table {
	table := ui.Table{
		Title: "Grants",
		Legend: []ui.Key{
			{Name: "Peak used", Style: "c2"},
			{Name: "Asked for", Style: "c2 pale"},
		},
		Columns: []ui.Column{
			textColumn("Grant"),
			textColumn("State"),
			textColumn("Workload"),
			textColumn("GPU"),
			barColumn("Used against asked"),
			numberColumn("Peak used"),
			numberColumn("Asked for"),
			numberColumn("Waited"),
			textColumn("Last step"),
		},
	}

	var scale float64
	for _, grant := range grants {
		scale = max(scale, live.Rank(show.Float(grant.GrantBytes)), live.Rank(show.Float(grant.PeakUsedBytes)))
	}

	for _, grant := range grants {
		id := req.idCell("/grant", grant.GrantID)
		if grant.Staged {
			id.Note = "in stages"
		}

		table.Rows = append(table.Rows, []ui.Cell{
			id,
			stateCell(grant.Action),
			req.workloadCell(optional.OrZero(grant.Workload)),
			req.gpusCell(grant.GPUIDs),
			usageBar("c2", show.Float(grant.PeakUsedBytes), show.Float(grant.GrantBytes), scale),
			numberCell(grant.PeakUsedBytes, show.Bytes),
			textCell(askedFor(grant)),
			numberCell(grant.WaitMS, show.Millis),
			req.timeCell(grant.Time),
		})
	}
	return table
}

// askedFor writes the size of a grant: "20 GiB", "Whole GPU", or "2 × 20 GiB".
func askedFor(grant query.GrantEntry) string {
	each := show.Or(grant.GrantBytes, show.Bytes)
	if grant.Whole && (grant.GrantBytes == nil || *grant.GrantBytes == 0) {
		each = "Whole GPU"
	}

	if grant.GPUCount != nil && *grant.GPUCount > 1 {
		return formatInt(*grant.GPUCount) + " × " + each
	}
	return each
}
