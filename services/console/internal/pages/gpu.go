package pages

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/gpuyard/gpuyard/internal/optional"
	"github.com/gpuyard/gpuyard/internal/query"
	"github.com/gpuyard/gpuyard/services/console/internal/live"
	"github.com/gpuyard/gpuyard/services/console/internal/show"
	"github.com/gpuyard/gpuyard/services/console/internal/ui"
)

// maxNamedProcesses bounds the list of one owner's processes.
const maxNamedProcesses = 6

// gpuPage shows one GPU: its present readings and owners, and then its history.
func (s *site) gpuPage(req *pageRequest) error {
	req.page.Section = "Fleet"
	inv := s.inventory(req)
	req.gpus = inv.byID()
	gpu := req.gpus[req.param("id")]
	if gpu == nil {
		return inv.missing("GPU")
	}
	about := subject{gpu: gpu.ID}

	req.page.Crumbs = []ui.Link{
		{Text: "Fleet", URL: "/"},
		{Text: gpu.Node, URL: req.link("/node", "name", gpu.Node)},
	}
	s.suggestLastDay(req, about, gpu.Seen)
	lede := strings.TrimPrefix(gpu.Model+" · "+gpu.ID, " · ")
	if err := req.begin("Fleet", fullName(gpu), lede); err != nil {
		return err
	}
	req.page.Badges = []ui.Badge{{Text: capitalize(string(gpu.State)), Tone: gpuTone(gpu.State)}}
	if gpu.Quarantine != nil && gpu.State != live.Quarantined {
		req.page.Badges = append(req.page.Badges, quarantinedBadge)
	}
	req.setDataset(gpu.Simulated)

	inv.warnOfStream(req)
	migSlices := filter(inv.gpus, func(other *live.GPU) bool { return other.Parent == gpu.ID && other.State != live.Gone })
	addGPUNow(req, gpu, migSlices)

	// The cards stand among the charts, but need no database, and show without one.
	var past gpuPast
	err := s.addOwnFindings(req, about, gpu.Simulated)
	if err == nil {
		err = s.addOwnActions(req, about, gpu.Simulated)
	}
	if err == nil {
		past, err = s.readGPUPast(req, gpu)
	}
	if err == nil {
		req.page.Add(past.mainCharts)
	}
	if cards := readingCards(gpu); len(cards) > 0 {
		req.page.Add(cards)
	}
	if err != nil {
		return err
	}

	if len(past.furtherCharts) > 0 {
		req.page.Add(past.furtherCharts)
	}
	addOwnersAndTimeline(req, past.holders, past.timeline)
	return nil
}

// gpuPast is what a GPU's page takes from the database.
type gpuPast struct {
	mainCharts    ui.Grid
	furtherCharts ui.Grid
	holders       []query.HolderEntry
	timeline      []timelineEvent
}

func (s *site) readGPUPast(req *pageRequest, gpu *live.GPU) (gpuPast, error) {
	about := subject{gpu: gpu.ID}
	plot, timeline, err := s.readPast(req, about, gpu.Simulated)
	if err != nil {
		return gpuPast{}, err
	}
	holders, err := s.DB.ListHolders(req.ctx, about.listing(req, gpu.Simulated, pageRows))
	if err != nil {
		return gpuPast{}, err
	}

	further, err := s.readingCharts(req, gpu, plot.base, holders)
	return gpuPast{
		mainCharts:    ui.Grid{plot.utilization("Utilisation"), plot.memory("Capacity"), plot.power(), plot.temperature()},
		furtherCharts: further,
		holders:       holders,
		timeline:      timeline,
	}, err
}

// addGPUNow adds what the stream says of a GPU at present.
func addGPUNow(req *pageRequest, gpu *live.GPU, migSlices []*live.GPU) {
	if fault := gpu.Fault; fault != nil && gpu.State.Broken() {
		cause := describeFault(string(fault.Kind), fault.Code, fault.Detail)
		text := "Out of service since " + req.formatTime(fault.Time()) + ". " + cause + "."
		req.page.Add(ui.Notice{Tone: ui.Bad, Text: text})
	}
	addQuarantineNotices(req, gpu)
	addClosedNotice(req, gpu)
	if !gpu.State.Reporting() {
		req.page.Add(notReportingNotice(req, gpu))
		return
	}

	stats := ui.Stats{
		{
			Label: "Utilisation",
			Value: show.Or(gpu.Utilization, show.Percent),
			Note:  "measured " + show.Ago(gpu.Seen, req.now),
		},
		{
			Label: "Memory",
			Value: show.Or(gpu.MemoryUsed, show.Bytes),
			Note:  "of " + show.Or(gpu.MemoryTotal, show.Bytes),
		},
		{
			Label: "Power",
			Value: show.Or(gpu.Power, show.Watts),
			Note:  "the board's draw",
		},
		{
			Label: "Temperature",
			Value: show.Or(gpu.Temperature, show.Celsius),
			Note:  "of the die",
		},
	}
	req.page.Add(append(stats, activityStats(gpu)...))

	if len(migSlices) > 0 {
		cards := nodeCards(req, firstN(migSlices, pageTiles))
		cards[0].Name = "MIG slices"
		cards[0].URL = ""
		req.page.Add(ui.Nodes{Nodes: cards})
	}
	if len(gpu.Owners) > 0 {
		req.page.Add(presentOwnersTable(req, gpu))
	}
}

// notReportingNotice says why a GPU has no readings of the present.
func notReportingNotice(req *pageRequest, gpu *live.GPU) ui.Notice {
	lastSample := "Its last sample has expired."
	if !gpu.Seen.IsZero() {
		lastSample = "Its last sample is from " + req.formatTime(gpu.Seen) + ", " + show.Ago(gpu.Seen, req.now) + "."
	}

	if gpu.Off {
		return ui.Notice{Tone: ui.Quiet, Text: gpu.Node + " is emptied or drained, and seems to be switched off. " + lastSample}
	}

	switch gpu.State {
	case live.Imported:
		return ui.Notice{Tone: ui.Quiet, Text: "Known only from an imported log. " + lastSample}
	case live.Gone:
		return ui.Notice{Tone: ui.Quiet, Text: "No longer part of the fleet. " + lastSample}
	}
	return ui.Notice{
		Tone: ui.Warn,
		Text: "Stale: " + gpu.Node + " is silent. " + lastSample + " Run gpuyard doctor on that machine.",
	}
}

func presentOwnersTable(req *pageRequest, gpu *live.GPU) ui.Table {
	table := ui.Table{
		Title:   "On this GPU now",
		Columns: slices.Concat([]ui.Column{textColumn("Workload"), textColumn("User")}, ownerColumns, hostShareColumns),
	}
	if len(gpu.Owners) > pageRows {
		table.Note = "The " + formatInt(pageRows) + " largest of " + formatInt(len(gpu.Owners))
	}

	for _, owner := range firstN(gpu.Owners, pageRows) {
		row := []ui.Cell{req.workloadCell(owner.Workload), optionalCell(&owner.User)}
		table.Rows = append(table.Rows, slices.Concat(row, ownerCells(owner), hostShareCells(gpu, owner.Workload)))
	}
	return table
}

// ownerColumns are the headings of ownerCells.
var ownerColumns = []ui.Column{
	textColumn("Allocated by"),
	textColumn("Processes"),
	numberColumn("Utilisation"),
	numberColumn("Memory"),
}

// ownerCells describe one owner's part of one GPU.
func ownerCells(owner live.Owner) []ui.Cell {
	var processes []string
	for _, process := range firstN(owner.Processes, maxNamedProcesses) {
		name := optional.OrZero(process.Program) + " " + strconv.FormatInt(process.ProcessID, 10)
		processes = append(processes, strings.TrimSpace(name))
	}
	if more := len(owner.Processes) - len(processes); more > 0 {
		processes = append(processes, formatInt(more)+" more")
	}

	return []ui.Cell{
		optionalCell(&owner.Source),
		textCell(cmp.Or(strings.Join(processes, ", "), "None")),
		numberCell(owner.Utilization, show.Percent),
		numberCell(owner.Memory, show.Bytes),
	}
}

// addOwnersAndTimeline ends the page of a GPU or a node with its largest owners in the range, and its faults and moves.
func addOwnersAndTimeline(req *pageRequest, holders []query.HolderEntry, timeline []timelineEvent) {
	table := ui.Table{
		Title:  "Largest owners",
		Legend: usageLegend,
		Columns: []ui.Column{
			textColumn("Workload"),
			textColumn("User"),
			barColumn("Used against allocated"),
			numberColumn("Used GPU-hours"),
			numberColumn("Allocated GPU-hours"),
			numberColumn("Utilisation"),
			numberColumn("Peak memory"),
		},
		Empty: ui.Empty{
			Icon:  "owners",
			Title: "No owner",
			Text:  "Nobody is known to have held or used it " + req.timeRange.phrase() + ".",
		},
	}

	var scale float64
	for _, holder := range holders {
		scale = max(scale, live.Rank(holder.AllocatedGPUHours), live.Rank(holder.UsedGPUHours))
	}
	for _, holder := range holders {
		table.Rows = append(table.Rows, []ui.Cell{
			req.workloadCell(optional.OrZero(holder.Workload)),
			optionalCell(holder.UserName),
			usageBar("c1", holder.UsedGPUHours, holder.AllocatedGPUHours, scale),
			numberCell(holder.UsedGPUHours, show.Number),
			numberCell(holder.AllocatedGPUHours, show.Number),
			utilizationCell(&table, holder.UtilizationPercent),
			numberCell(holder.PeakMemoryBytes, show.Bytes),
		})
	}

	req.page.Add(table, timelineTable(req, timeline))
}
