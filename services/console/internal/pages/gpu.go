package pages

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/gpuyard/gpuyard/services/console/internal/live"
	"github.com/gpuyard/gpuyard/services/console/internal/show"
	"github.com/gpuyard/gpuyard/services/console/internal/ui"
)

// maxNamedProcesses bounds the list of one owner's processes.
const maxNamedProcesses = 6

func (s *site) gpu(v *visit) error {
	inv := s.inventory(v)
	v.page.Section, v.names = "Fleet", byID(inv.gpus)
	g := v.names[v.param("id")]
	if g == nil {
		return inv.missing("GPU")
	}
	v.page.Crumbs = []ui.Link{{Text: "Fleet", URL: "/"}, {Text: g.Node, URL: v.link("/node", "name", g.Node)}}
	s.suggestLastDay(v, subject{gpu: g.ID}, g.Seen)
	if err := v.begin("Fleet", place(g), strings.TrimPrefix(g.Model+" · "+g.ID, " · ")); err != nil {
		return err
	}
	v.page.Badges = []ui.Badge{{Text: capital(string(g.State)), Tone: gpuTone(g.State)}}
	v.dataset(!g.Simulated, g.Simulated)
	inv.warn(v)
	gpuNow(v, g, only(inv.gpus, func(slice *live.GPU) bool { return slice.Parent == g.ID && slice.State != live.Gone }))

	of := subject{gpu: g.ID}
	plot, happened, err := s.past(v, of, g.Simulated)
	if err != nil {
		return err
	}
	v.page.Add(ui.Grid{plot.utilization("Utilisation"), plot.memory("Capacity"), plot.power(), plot.temperature()})
	return s.ownersAndHappenings(v, of, g.Simulated, happened)
}

func gpuNow(v *visit, g *live.GPU, slices []*live.GPU) {
	if f := g.Fault; f != nil && g.State.Broken() {
		v.page.Add(ui.Notice{Tone: ui.Bad, Text: "Out of service since " + v.clock(f.Time()) + ". " + faultWords(string(f.Kind), f.Code, f.Detail) + "."})
	}
	if !g.State.Reporting() {
		v.page.Add(absence(v, g))
		return
	}
	v.page.Add(ui.Stats{
		{Label: "Utilisation", Value: show.Or(g.Utilization, show.Percent), Note: "measured " + show.Ago(g.Seen, v.now)},
		{Label: "Memory", Value: show.Or(g.MemoryUsed, show.Bytes), Note: "of " + show.Or(g.MemoryTotal, show.Bytes)},
		{Label: "Power", Value: show.Or(g.Power, show.Watts), Note: "the board's draw"},
		{Label: "Temperature", Value: show.Or(g.Temperature, show.Celsius), Note: "of the die"},
	})
	if len(slices) > 0 {
		cards := nodeCards(v, slices[:min(len(slices), pageTiles)], nil)
		cards[0].Name, cards[0].URL = "MIG slices", ""
		v.page.Add(ui.Nodes{Nodes: cards})
	}
	if len(g.Owners) > 0 {
		v.page.Add(ownersNow(v, g))
	}
}

// absence says why a GPU has no readings of the present.
func absence(v *visit, g *live.GPU) ui.Notice {
	last := "Its last sample has expired."
	if !g.Seen.IsZero() {
		last = "Its last sample is from " + v.clock(g.Seen) + ", " + show.Ago(g.Seen, v.now) + "."
	}
	switch g.State {
	case live.Imported:
		return ui.Notice{Tone: ui.Quiet, Text: "Known only from an imported log. " + last}
	case live.Gone:
		return ui.Notice{Tone: ui.Quiet, Text: "No longer part of the fleet. " + last}
	}
	return ui.Notice{Tone: ui.Warn, Text: "Stale: " + g.Node + " is silent. " + last + " Run gpuyard doctor on that machine."}
}

func ownersNow(v *visit, g *live.GPU) ui.Table {
	table := ui.Table{Title: "On this GPU now", Columns: columns("Workload", "User", "Allocated by", "Processes", "Utilisation>", "Memory>")}
	if len(g.Owners) > pageRows {
		table.Note = "The " + whole(pageRows) + " largest of " + whole(len(g.Owners))
	}
	for _, o := range g.Owners[:min(len(g.Owners), pageRows)] {
		table.Rows = append(table.Rows, slices.Concat([]ui.Cell{v.workloadCell(o.Workload), words(&o.User)}, ownerReadings(o)))
	}
	return table
}

// ownerReadings is an owner's scheduler, processes, utilisation and memory.
func ownerReadings(o live.Owner) []ui.Cell {
	var names []string
	for _, p := range o.Processes[:min(len(o.Processes), maxNamedProcesses)] {
		names = append(names, strings.TrimSpace(orEmpty(p.Program)+" "+strconv.FormatInt(p.ProcessID, 10)))
	}
	if more := len(o.Processes) - len(names); more > 0 {
		names = append(names, whole(more)+" more")
	}
	return []ui.Cell{words(&o.Source), plain(cmp.Or(strings.Join(names, ", "), "None")), figure(o.Utilization, show.Percent), figure(o.Memory, show.Bytes)}
}

func (s *site) node(v *visit) error {
	inv, name := s.inventory(v), v.param("name")
	v.page.Section, v.names = "Fleet", byID(inv.gpus)
	gpus := only(inv.gpus, func(g *live.GPU) bool { return g.Node == name })
	if len(gpus) == 0 {
		return inv.missing("node")
	}
	latest := slices.MaxFunc(gpus, func(a, b *live.GPU) int { return a.Seen.Compare(b.Seen) })
	v.page.Crumbs = []ui.Link{{Text: "Fleet", URL: "/"}}
	s.suggestLastDay(v, subject{node: name}, latest.Seen)
	if err := v.begin("Fleet", name, ""); err != nil {
		return err
	}
	gpus, simulated := chosen(v, gpus, func(g *live.GPU) bool { return g.Simulated })
	inv.warn(v)
	s.nodeNow(v, gpus, latest, simulated)

	of := subject{node: name}
	plot, happened, err := s.past(v, of, simulated)
	if err != nil {
		return err
	}
	v.page.Add(ui.Grid{plot.allocation("GPUs used and allocated"), plot.memory("Capacity"), plot.power(), plot.temperature()})
	return s.ownersAndHappenings(v, of, simulated, happened)
}

func (s *site) nodeNow(v *visit, gpus []*live.GPU, latest *live.GPU, simulated bool) {
	if totals := live.Sum(gpus, simulated); latest.State.Reporting() {
		stats := fleetStats(totals)
		stats[0].Note = "of " + whole(totals.GPUs)
		v.page.Add(stats)
	} else {
		v.page.Add(absence(v, latest))
	}
	past, _ := s.background.history.get(v.now) // without it, drains go unmarked
	gpus, pager := pageOf(v, gpus, pageTiles)
	cards := nodeCards(v, gpus, past.drained())
	cards[0].Name, cards[0].URL, v.page.Lede, cards[0].Note = "GPUs", "", cards[0].Note, ""
	v.page.Add(ui.Nodes{Nodes: cards, Pager: pager})
}

// ownersAndHappenings ends the page of a GPU or a node.
func (s *site) ownersAndHappenings(v *visit, of subject, simulated bool, happened []happening) error {
	holders, err := s.DB.ListHolders(v.ctx, of.listing(v, simulated, pageRows))
	if err != nil {
		return err
	}
	table := ui.Table{Title: "Largest owners", Legend: usageLegend,
		Columns: columns("Workload", "User", "Used against allocated=", "Used GPU-hours>", "Allocated GPU-hours>", "Utilisation>", "Peak memory>"),
		Empty:   ui.Empty{Icon: "owners", Title: "No owner", Text: "Nobody is known to have held or used it " + v.span.words() + "."}}
	var most float64
	for _, h := range holders {
		most = max(most, live.Rank(h.AllocatedGPUHours), live.Rank(h.UsedGPUHours))
	}
	for _, h := range holders {
		table.Rows = append(table.Rows, []ui.Cell{v.workloadCell(orEmpty(h.Workload)), words(h.UserName), usageBar("c1", h.UsedGPUHours, h.AllocatedGPUHours, most),
			figure(h.UsedGPUHours, show.Number), figure(h.AllocatedGPUHours, show.Number), figure(h.UtilizationPercent, show.Percent), figure(h.PeakMemoryBytes, show.Bytes)})
	}
	v.page.Add(table, happeningsTable(v, happened))
	return nil
}
