package pages

import (
	"slices"
	"strconv"
	"time"

	"github.com/gpuyard/gpuyard/internal/optional"
	"github.com/gpuyard/gpuyard/internal/query"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/console/internal/live"
	"github.com/gpuyard/gpuyard/services/console/internal/show"
	"github.com/gpuyard/gpuyard/services/console/internal/ui"
)

const (
	maxGrantSteps = 100
	// grantMargin is the time that a grant's chart shows before its first step and after its end.
	grantMargin = time.Minute

	unknownIDHint = "A new one shows within seconds. Otherwise check the id, or search for its first characters."
)

// grantPage shows one grant: its figures, its schedule, the memory that it used, and its steps.
func (s *site) grantPage(req *pageRequest) error {
	req.placeUnder("Grants", "/grants")
	steps, err := s.DB.ListGrantSteps(req.ctx, req.param("id"), maxGrantSteps)
	if err != nil {
		return err
	}
	if len(steps) == 0 {
		return notFound("grant", unknownIDHint)
	}

	// The steps come latest first, and the latest has the grant's present state.
	grant := steps[0]
	oldest := steps[len(steps)-1]
	req.page.Title = "Grant " + live.Clip(grant.GrantID, shortIDLength)
	req.page.Lede = optional.OrZero(grant.Workload)
	req.page.Badges = []ui.Badge{stateBadge(grant.Action)}
	req.setDataset(grant.Simulated)

	req.timeRange = timeRange{
		from: oldest.Time.Add(-grantMargin).In(req.now.Location()),
		to:   grant.Time.Add(grantMargin),
	}
	if !hasEnded(grant) {
		req.timeRange.to = laterOf(req.now, grant.Time)
		req.refreshEvery(liveInterval)
	}

	req.page.Add(grantStats(grant, req.now))
	return s.addGrantDetails(req, steps)
}

func hasEnded(grant query.GrantEntry) bool {
	return slices.Contains([]string{events.GrantRefused, events.GrantReleased, events.GrantExpired}, grant.Action)
}

func laterOf(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

func grantStats(grant query.GrantEntry, now time.Time) ui.Stats {
	return ui.Stats{
		{
			Label: "Asked for",
			Value: askedFor(grant),
			Note:  "on each GPU",
		},
		{
			Label: "Peak used",
			Value: show.Or(grant.PeakUsedBytes, show.Bytes),
			Note:  formatShare(grant.PeakUsedBytes, grant.GrantBytes) + " of the grant",
		},
		{
			Label: "Waited",
			Value: show.Or(grant.WaitMS, show.Millis),
			Note:  "in the queue",
		},
		{
			Label: "Held for",
			Value: heldFor(grant, now),
			Note:  "from the grant on",
		},
	}
}

func heldFor(grant query.GrantEntry, now time.Time) string {
	switch {
	case grant.GrantedAt == nil:
		return show.Dash
	case hasEnded(grant):
		return show.Span(grant.Time.Sub(*grant.GrantedAt))
	}
	return show.Span(now.Sub(*grant.GrantedAt))
}

// addGrantDetails adds everything below a grant's figures. steps are latest first.
func (s *site) addGrantDetails(req *pageRequest, steps []query.GrantEntry) error {
	grant := steps[0]
	schedules, err := s.DB.ListSchedule(req.ctx, grant.GrantID)
	if err != nil {
		return err
	}
	for _, schedule := range schedules {
		req.page.Add(stagesTable(schedule, grant.GrantBytes))
	}

	cards := ui.Grid{grantFacts(req, grant)}
	if grant.GrantedAt != nil && grant.Workload != nil {
		plot, _, err := s.readPast(req, subject{workload: *grant.Workload}, grant.Simulated)
		if err != nil {
			return err
		}
		cards = append(cards, plot.withoutFaultMarks().memory("Granted"))
	}

	req.page.Add(cards, grantStepsTable(req, steps))
	return nil
}

func grantFacts(req *pageRequest, grant query.GrantEntry) ui.Facts {
	items := []ui.Fact{
		fact("Id", ui.Cell{Text: grant.GrantID, Mono: true}),
		fact("Workload", req.workloadCell(optional.OrZero(grant.Workload))),
		fact("User", optionalCell(grant.UserName)),
		fact("GPUs", req.gpusCell(grant.GPUIDs)),
		fact("Shares its GPUs", yesNoCell(!grant.Whole)),
		fact("May be moved", yesNoCell(grant.Movable)),
		fact("Exit status", numberCell(grant.ExitCode, show.Number)),
	}

	if grant.MigrationID != nil {
		items = append(items, fact("Reserved for move", req.idCell("/migration", *grant.MigrationID)))
	}
	return ui.Facts{Title: "About", Items: items}
}

// grantStepsTable lists a grant's steps, the oldest first.
func grantStepsTable(req *pageRequest, latestFirst []query.GrantEntry) ui.Table {
	table := ui.Table{
		Title:   "Steps",
		Columns: []ui.Column{textColumn("Time"), textColumn("Step"), proseColumn("Reason")},
	}

	for _, step := range slices.Backward(latestFirst) {
		table.Rows = append(table.Rows, []ui.Cell{
			req.timeCell(step.Time),
			stateCell(step.Action),
			textCell(req.withGPUNames(show.Text(step.Reason))),
		})
	}
	return table
}

// stagesTable draws each stage of a schedule as a bar: the fixed memory, what earlier stages keep, and its own peak.
// A long schedule shows its first stages, its peak and its last stage.
func stagesTable(schedule query.ScheduleEntry, grantBytes *int64) ui.Table {
	table := ui.Table{
		Title: "Memory by stage",
		Class: "stages",
		Columns: []ui.Column{
			textColumn("Stage"),
			barColumn("Memory"),
			numberColumn("Its own peak"),
			numberColumn("Stage peak"),
			textColumn(" "),
		},
		Legend: []ui.Key{
			{Name: "Fixed", Style: "c6"},
			{Name: "Kept from earlier stages", Style: "c5"},
			{Name: "Its own peak", Style: "c2"},
			{Name: "Asked for", Style: "quiet dashed"},
		},
	}

	// The consumer is the last stage.
	names := append(schedule.OccurrenceIDs, "consumer")
	ownPeaks := append(schedule.IsolatedPeakBytes, schedule.ConsumerAdditionalPeakBytes)
	stagePeaks := append(schedule.StagePeakBytes, schedule.ConsumerStagePeakBytes)
	peakStage := slices.Index(stagePeaks, schedule.CompletePeakBytes)
	if len(names) > pageRows {
		table.Note = "The first " + formatInt(pageRows) + " of " + formatInt(len(names)) +
			" stages, with the peak and the last"
	}

	// The bars have a little room at their end, so that the line of the limit shows.
	limit := live.Rank(show.Float(grantBytes))
	scale := 1.01 * max(limit, float64(schedule.CompletePeakBytes))
	fixedEnd := float64(schedule.AttemptWideFixedBytes)

	for i, name := range names {
		if i >= pageRows && i != peakStage && i != len(names)-1 {
			continue
		}

		keptEnd := float64(stagePeaks[i] - ownPeaks[i])
		bar := &ui.Bar{
			Limit: ui.Share(limit, scale),
			Segments: []ui.Segment{
				ui.Span("track", 0, scale, scale),
				ui.Span("c6", 0, fixedEnd, scale),
				ui.Span("c5", fixedEnd, keptEnd, scale),
				ui.Span("c2", keptEnd, float64(stagePeaks[i]), scale),
			},
		}
		var badge ui.Cell
		if i == peakStage {
			badge = ui.Cell{Text: "Peak", Tone: ui.Info}
		}

		table.Rows = append(table.Rows, []ui.Cell{
			textCell(strconv.Itoa(i+1) + ". " + name),
			{Bar: bar},
			numberCell(&ownPeaks[i], show.Bytes),
			numberCell(&stagePeaks[i], show.Bytes),
			badge,
		})
	}
	return table
}
