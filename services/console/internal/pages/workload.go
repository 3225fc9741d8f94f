package pages

import (
	"github.com/gpuyard/gpuyard/internal/query"
	"github.com/gpuyard/gpuyard/services/console/internal/live"
	"github.com/gpuyard/gpuyard/services/console/internal/show"
	"github.com/gpuyard/gpuyard/services/console/internal/ui"
)

// workloadPage shows one workload: the GPUs that it has at present, its history, and its grants.
func (s *site) workloadPage(req *pageRequest) error {
	req.placeUnder("Owners", "/owners")
	id := req.param("id")
	entries, err := s.DB.ListWorkload(req.ctx, id)
	if err != nil {
		return err
	}
	if id == "" {
		return notFound("workload", "Pick one from Owners.")
	}

	inv := s.inventory(req)
	req.gpus = inv.byID()
	held := filter(inv.gpus, func(gpu *live.GPU) bool { return gpu.State.Reporting() && findOwner(gpu, id) != nil })
	if len(entries) == 0 && len(held) == 0 {
		return s.unmeasuredWorkloadPage(req, id)
	}

	var recorded *query.WorkloadEntry
	entries, simulated := chooseRows(req, entries, func(entry query.WorkloadEntry) bool { return entry.Simulated })
	if len(entries) > 0 {
		recorded = &entries[0]
		req.suggestRange(recorded.FirstSeen, recorded.LastSeen)
	} else {
		// The workload is so new that the database does not have it yet.
		simulated = held[0].Simulated
		req.setDataset(simulated)
	}

	if err := req.begin("Owners", id, ""); err != nil {
		return err
	}
	inv.warnOfStream(req)
	held = filter(held, func(gpu *live.GPU) bool { return gpu.Simulated == simulated })
	return s.addWorkloadDetails(req, id, recorded, held, simulated)
}

// unmeasuredWorkloadPage shows a job that asked for a grant, and never reached a GPU.
func (s *site) unmeasuredWorkloadPage(req *pageRequest, id string) error {
	grants, err := s.DB.ListGrants(req.ctx, query.Listing{To: req.now, Workload: id, Limit: pageRows})
	if err != nil {
		return err
	}
	if len(grants) == 0 {
		return notFound("workload", "It has not been seen on a GPU. Search for a part of its name.")
	}

	grants, _ = chooseRows(req, grants, func(grant query.GrantEntry) bool { return grant.Simulated })
	req.page.Title = id
	req.refreshEvery(liveInterval)
	req.page.Add(
		ui.Notice{Tone: ui.Quiet, Text: "No process of this workload has been measured on a GPU."},
		grantsTable(req, grants),
	)
	return nil
}

// addWorkloadDetails adds the body of a workload's page. recorded is nil if the database does not have the workload.
func (s *site) addWorkloadDetails(
	req *pageRequest, id string, recorded *query.WorkloadEntry, held []*live.GPU, simulated bool,
) error {
	about := subject{workload: id}
	plot, timeline, err := s.readPast(req, about, simulated)
	if err != nil {
		return err
	}
	// If this read fails, the rest of the page is still shown.
	grants, grantsErr := s.DB.ListGrants(req.ctx, about.listing(req, simulated, pageRows))

	if recorded != nil {
		req.page.Lede = "First seen " + req.formatTime(recorded.FirstSeen) +
			", last seen " + show.Ago(recorded.LastSeen, req.now) + "."
		req.page.Add(workloadStats(*recorded, plot, len(held)))
	}
	if len(held) > 0 {
		req.page.Add(heldGPUsTable(req, id, held))
	}

	cards := ui.Grid{plot.allocation("GPUs used and allocated"), plot.memory("Asked for, or capacity"), plot.power()}
	if recorded != nil {
		cards = append(cards, workloadFacts(req, *recorded))
	}
	req.page.Add(cards)

	if len(grants) > 0 {
		req.page.Add(grantsTable(req, grants))
	}
	req.page.Add(timelineTable(req, timeline))
	return grantsErr
}

// findOwner returns a workload's part of a GPU, or nil if it has none.
func findOwner(gpu *live.GPU, workload string) *live.Owner {
	for i := range gpu.Owners {
		if gpu.Owners[i].Workload == workload {
			return &gpu.Owners[i]
		}
	}
	return nil
}

func workloadStats(workload query.WorkloadEntry, plot plotter, heldNow int) ui.Stats {
	used := plot.mean(usedGPUs)
	allocated := plot.mean(allocatedGPUs)

	return ui.Stats{
		{
			Label: "GPUs now",
			Value: formatInt(heldNow),
			Note:  show.Count(len(workload.GPUIDs), "GPU") + " in its life",
		},
		{
			Label: "GPUs allocated",
			Value: show.Or(allocated, show.Number),
			Note:  "mean of the chart below",
		},
		{
			Label: "GPUs used",
			Value: show.Or(used, show.Number),
			Note:  formatShare(used, allocated) + " of allocated",
		},
		{
			Label: "Peak memory",
			Value: show.Or(workload.PeakMemoryBytes, show.Bytes),
			Note:  "on one GPU, in its life",
		},
	}
}

// heldGPUsTable lists the GPUs that a workload has at present, with its part of each.
func heldGPUsTable(req *pageRequest, workload string, held []*live.GPU) ui.Table {
	held, pager := pageOf(req, held, pageRows)
	table := ui.Table{
		Title:   "Its GPUs now",
		Pager:   pager,
		Columns: append([]ui.Column{textColumn("GPU"), textColumn("State")}, ownerColumns...),
	}

	for _, gpu := range held {
		row := []ui.Cell{
			req.gpuCell(gpu.ID),
			{Text: capitalize(string(gpu.State)), Tone: gpuTone(gpu.State)},
		}
		table.Rows = append(table.Rows, append(row, ownerCells(*findOwner(gpu, workload))...))
	}
	return table
}

func workloadFacts(req *pageRequest, workload query.WorkloadEntry) ui.Facts {
	return ui.Facts{Title: "About", Items: []ui.Fact{
		fact("Kind", optionalCell(workload.Kind)),
		fact("Scope", optionalCell(workload.Scope)),
		fact("User", optionalCell(workload.UserName)),
		fact("Controller", optionalCell(workload.Controller)),
		fact("Programs", listCell(workload.Programs)),
		fact("Labels", listCell(workload.Labels)),
		fact("Seen on", req.gpusCell(workload.GPUIDs)),
	}}
}
