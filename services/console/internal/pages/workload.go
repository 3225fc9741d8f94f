package pages

import (
	"cmp"
	"slices"

	"github.com/gpuyard/gpuyard/internal/query"
	"github.com/gpuyard/gpuyard/services/console/internal/live"
	"github.com/gpuyard/gpuyard/services/console/internal/show"
	"github.com/gpuyard/gpuyard/services/console/internal/ui"
)

func (s *site) workload(v *visit) error {
	id := v.param("id")
	v.page.Section, v.page.Crumbs = "Owners", []ui.Link{{Text: "Owners", URL: v.link("/owners")}}
	known, err := s.DB.ListWorkload(v.ctx, id)
	if err != nil || id == "" {
		return cmp.Or(err, notFound("workload", "Pick one from Owners."))
	}
	inv := s.inventory(v)
	v.names = byID(inv.gpus)
	held := only(inv.gpus, func(g *live.GPU) bool { return g.State.Reporting() && ownerOf(g, id) != nil })
	if len(known) == 0 && len(held) == 0 {
		return s.unmeasuredWorkload(v, id)
	}
	known, simulated := chosen(v, known, func(w query.WorkloadEntry) bool { return w.Simulated })
	if len(known) > 0 {
		v.suggestRange(known[0].FirstSeen, known[0].LastSeen)
	} else { // it is so new that the database has not heard of it
		simulated = v.dataset(!held[0].Simulated, held[0].Simulated)
	}
	if err := v.begin("Owners", id, ""); err != nil {
		return err
	}
	inv.warn(v)
	return s.workloadBody(v, id, known, only(held, func(g *live.GPU) bool { return g.Simulated == simulated }), simulated)
}

// unmeasuredWorkload is a job that asked for a grant, and never reached a GPU.
func (s *site) unmeasuredWorkload(v *visit, id string) error {
	grants, err := s.DB.ListGrants(v.ctx, query.Listing{To: v.now, Workload: id, Limit: pageRows})
	if err != nil || len(grants) == 0 {
		return cmp.Or(err, notFound("workload", "It has not been seen on a GPU. Search for a part of its name."))
	}
	grants, _ = chosen(v, grants, func(g query.GrantEntry) bool { return g.Simulated })
	v.page.Title, v.page.Refresh = id, int(liveInterval.Seconds())
	v.page.Add(ui.Notice{Tone: ui.Quiet, Text: "No process of this workload has been measured on a GPU."}, grantsTable(v, grants))
	return nil
}

func (s *site) workloadBody(v *visit, id string, known []query.WorkloadEntry, held []*live.GPU, simulated bool) error {
	of := subject{workload: id}
	plot, happened, err := s.past(v, of, simulated)
	if err != nil {
		return err
	}
	grants, err := s.DB.ListGrants(v.ctx, of.listing(v, simulated, pageRows))
	if len(known) > 0 {
		v.page.Lede = "First seen " + v.clock(known[0].FirstSeen) + ", last seen " + show.Ago(known[0].LastSeen, v.now) + "."
		v.page.Add(workloadStats(known[0], plot, len(held)))
	}
	if len(held) > 0 {
		v.page.Add(gpusNow(v, id, held))
	}
	charts := ui.Grid{plot.allocation("GPUs used and allocated"), plot.memory("Asked for, or capacity"), plot.power()}
	if len(known) > 0 {
		charts = append(charts, workloadFacts(v, known[0]))
	}
	if v.page.Add(charts); len(grants) > 0 {
		v.page.Add(grantsTable(v, grants))
	}
	v.page.Add(happeningsTable(v, happened))
	return err
}

func ownerOf(g *live.GPU, workload string) *live.Owner {
	if i := slices.IndexFunc(g.Owners, func(o live.Owner) bool { return o.Workload == workload }); i >= 0 {
		return &g.Owners[i]
	}
	return nil
}

func workloadStats(w query.WorkloadEntry, plot plotter, heldNow int) ui.Stats {
	used, allocated := plot.means()
	return ui.Stats{
		{Label: "GPUs now", Value: whole(heldNow), Note: show.Count(len(w.GPUIDs), "GPU") + " in its life"},
		{Label: "GPUs allocated", Value: show.Or(allocated, show.Number), Note: "mean of the chart below"},
		{Label: "GPUs used", Value: show.Or(used, show.Number), Note: show.Or(percentOf(used, allocated), show.Percent) + " of allocated"},
		{Label: "Peak memory", Value: show.Or(w.PeakMemoryBytes, show.Bytes), Note: "on one GPU, in its life"},
	}
}

// means are the GPUs used and allocated, each over the steps in which it is known.
func (p plotter) means() (used, allocated *float64) {
	mean := func(value func(query.SeriesPoint) *float64) *float64 {
		known := only(p.points, func(point query.SeriesPoint) bool { return value(point) != nil })
		if len(known) == 0 {
			return nil
		}
		var sum float64
		for _, point := range known {
			sum += *value(point)
		}
		return new(sum / float64(len(known)))
	}
	return mean(func(p query.SeriesPoint) *float64 { return p.UsedGPUs }), mean(func(p query.SeriesPoint) *float64 { return p.AllocatedGPUs })
}

func gpusNow(v *visit, workload string, held []*live.GPU) ui.Table {
	held, pager := pageOf(v, held, pageRows)
	table := ui.Table{Title: "Its GPUs now", Pager: pager, Columns: columns("GPU", "State", "Allocated by", "Processes", "Utilisation>", "Memory>")}
	for _, g := range held {
		state := ui.Cell{Text: capital(string(g.State)), Tone: gpuTone(g.State)}
		table.Rows = append(table.Rows, append([]ui.Cell{v.gpuCell(g.ID), state}, ownerReadings(*ownerOf(g, workload))...))
	}
	return table
}

func workloadFacts(v *visit, w query.WorkloadEntry) ui.Facts {
	return ui.Facts{Title: "About", Items: []ui.Fact{
		fact("Kind", words(w.Kind)), fact("Scope", words(w.Scope)), fact("User", words(w.UserName)), fact("Controller", words(w.Controller)),
		fact("Programs", joined(w.Programs)), fact("Labels", joined(w.Labels)), fact("Seen on", v.gpusCell(w.GPUIDs)),
	}}
}
