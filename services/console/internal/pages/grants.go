package pages

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	"github.com/gpuyard/gpuyard/internal/query"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/console/internal/live"
	"github.com/gpuyard/gpuyard/services/console/internal/show"
	"github.com/gpuyard/gpuyard/services/console/internal/ui"
)

const (
	maxLifeSteps = 100
	// margin is the time that a chart of a grant or a move shows before and after it.
	margin = 30 * time.Minute
)

func (s *site) grants(v *visit) error {
	if err := v.begin("Grants", "Grants", "Who was given GPU memory, who waits, and how much of it they used."); err != nil {
		return err
	}
	state, tabs, err := v.stateTabs("", "All", "waiting", "Waiting", "held", "Held", "ended", "Ended", "refused", "Refused")
	if err != nil {
		return err
	}
	totals, err := s.DB.SumGrants(v.ctx, v.listing(false))
	if err != nil {
		return err
	}
	totals, simulated := chosen(v, totals, func(t query.GrantTotals) bool { return t.Simulated })
	if len(totals) == 0 {
		v.page.Add(ui.Empty{Icon: "grants", Title: "No grant " + v.span.words(), Command: "gpuyard run --memory 20GiB -- python train.py",
			Text: "Run a job under a grant. It waits until its memory is free on a GPU, and then shows here."})
		return nil
	}
	l := v.listing(simulated)
	l.State = state
	grants, err := s.DB.ListGrants(v.ctx, l)
	if err != nil {
		return err
	}
	grants, pager := trim(v, grants)
	table := grantsTable(v, grants)
	table.Pager, table.Empty = pager, v.noMatch()
	v.page.Add(grantStats(totals[0]), v.filters("Workload, user, node or id", tabs), table)
	return nil
}

func grantStats(t query.GrantTotals) ui.Stats {
	return ui.Stats{
		{Label: "Held", Value: whole(t.Held), Note: show.Bytes(t.HeldBytes) + " in all"},
		{Label: "Waiting", Value: whole(t.Waiting), Note: "in the queue", Tone: toneIf(t.Waiting, ui.Info)},
		{Label: "Ended", Value: whole(t.Ended), Note: "released or expired"},
		{Label: "Refused", Value: whole(t.Refused), Note: "or cancelled", Tone: toneIf(t.Refused, ui.Warn)},
		{Label: "Median wait", Value: show.Or(t.MedianWaitMS, show.Millis), Note: "longest " + show.Or(t.LongestWaitMS, show.Millis)},
	}
}

func grantsTable(v *visit, grants []query.GrantEntry) ui.Table {
	table := ui.Table{Title: "Grants", Legend: []ui.Key{{Name: "Peak used", Style: "c2"}, {Name: "Asked for", Style: "c2 pale"}},
		Columns: columns("Grant", "State", "Workload", "GPU", "Used against asked=", "Peak used>", "Asked for>", "Waited>", "Last step")}
	var most float64
	for _, g := range grants {
		most = max(most, live.Rank(show.Float(g.GrantBytes)), live.Rank(show.Float(g.PeakUsedBytes)))
	}
	for _, g := range grants {
		id := v.idCell("/grant", g.GrantID)
		if g.Staged {
			id.Note = "in stages"
		}
		table.Rows = append(table.Rows, []ui.Cell{id, stateCell(g.Action), v.workloadCell(orEmpty(g.Workload)), v.gpusCell(g.GPUIDs),
			usageBar("c2", show.Float(g.PeakUsedBytes), show.Float(g.GrantBytes), most), figure(g.PeakUsedBytes, show.Bytes),
			plain(asked(g)), figure(g.WaitMS, show.Millis), v.timeCell(g.Time)})
	}
	return table
}

func asked(g query.GrantEntry) string {
	text := show.Or(g.GrantBytes, show.Bytes)
	if g.Whole && (g.GrantBytes == nil || *g.GrantBytes == 0) {
		text = "Whole GPU"
	}
	if g.GPUCount != nil && *g.GPUCount > 1 {
		return whole(*g.GPUCount) + " × " + text
	}
	return text
}

func (s *site) grant(v *visit) error {
	v.page.Section, v.page.Crumbs = "Grants", []ui.Link{{Text: "Grants", URL: v.link("/grants")}}
	steps, err := s.DB.ListGrantSteps(v.ctx, v.param("id"), maxLifeSteps)
	if err != nil || len(steps) == 0 {
		return cmp.Or(err, notFound("grant", "A new one shows within seconds. Otherwise check the id, or search for its first characters."))
	}
	g := steps[0]
	v.page.Title, v.page.Lede, v.page.Badges = "Grant "+live.Clip(g.GrantID, shortID), orEmpty(g.Workload), []ui.Badge{stateBadge(g.Action)}
	v.dataset(!g.Simulated, g.Simulated)
	v.span = window{from: steps[len(steps)-1].Time.Add(-time.Minute).In(v.now.Location()), to: g.Time.Add(time.Minute)}
	if !slices.Contains([]string{events.GrantRefused, events.GrantReleased, events.GrantExpired}, g.Action) {
		v.span.to, v.page.Refresh = latest(v.now, v.span.to.Add(-time.Minute)), int(liveInterval.Seconds())
	}
	v.page.Add(ui.Stats{
		{Label: "Asked for", Value: asked(g), Note: "on each GPU"},
		{Label: "Peak used", Value: show.Or(g.PeakUsedBytes, show.Bytes), Note: show.Or(percentOf(g.PeakUsedBytes, g.GrantBytes), show.Percent) + " of the grant"},
		{Label: "Waited", Value: show.Or(g.WaitMS, show.Millis), Note: "in the queue"},
		{Label: "Held for", Value: heldFor(g, v), Note: "from the grant on"},
	})
	return s.grantBody(v, steps)
}

func latest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

func heldFor(g query.GrantEntry, v *visit) string {
	switch {
	case g.GrantedAt == nil:
		return show.Dash
	case v.page.Refresh > 0:
		return show.Span(v.now.Sub(*g.GrantedAt))
	}
	return show.Span(g.Time.Sub(*g.GrantedAt))
}

func (s *site) grantBody(v *visit, steps []query.GrantEntry) error {
	g := steps[0]
	schedules, err := s.DB.ListSchedule(v.ctx, g.GrantID)
	if err != nil {
		return err
	}
	for _, schedule := range schedules {
		v.page.Add(stageChart(schedule, g.GrantBytes))
	}
	cards := ui.Grid{grantFacts(v, g)}
	if g.GrantedAt != nil && g.Workload != nil {
		plot, _, err := s.past(v, subject{workload: *g.Workload}, g.Simulated)
		if err != nil {
			return err
		}
		cards = append(cards, plot.fixed().memory("Granted"))
	}
	life := ui.Table{Title: "Steps", Columns: columns("Time", "Step", "Reason~")}
	for _, step := range slices.Backward(steps) {
		life.Rows = append(life.Rows, []ui.Cell{v.timeCell(step.Time), stateCell(step.Action), plain(v.named(show.Text(step.Reason))[0])})
	}
	v.page.Add(cards, life)
	return nil
}

func grantFacts(v *visit, g query.GrantEntry) ui.Facts {
	facts := ui.Facts{Title: "About", Items: []ui.Fact{
		fact("Id", ui.Cell{Text: g.GrantID, Mono: true}), fact("Workload", v.workloadCell(orEmpty(g.Workload))), fact("User", words(g.UserName)),
		fact("GPUs", v.gpusCell(g.GPUIDs)), fact("Shares its GPUs", yesNo(!g.Whole)), fact("May be moved", yesNo(g.Movable)),
		fact("Exit status", figure(g.ExitCode, show.Number)),
	}}
	if g.MigrationID != nil {
		facts.Items = append(facts.Items, fact("Reserved for move", v.idCell("/migration", *g.MigrationID)))
	}
	return facts
}

func yesNo(yes bool) ui.Cell {
	if yes {
		return plain("Yes")
	}
	return plain("No")
}

// stageChart draws each stage of a schedule as the fixed memory, what earlier stages keep, and its own peak.
// A long schedule shows its first stages, its peak and its last stage.
func stageChart(s query.ScheduleEntry, granted *int64) ui.Table {
	table := ui.Table{Title: "Memory by stage", Class: "stages", Columns: columns("Stage", "Memory=", "Its own peak>", "Stage peak>", " "),
		Legend: []ui.Key{{Name: "Fixed", Style: "c6"}, {Name: "Kept from earlier stages", Style: "c5"}, {Name: "Its own peak", Style: "c2"}, {Name: "Asked for", Style: "quiet dashed"}}}
	names, own := append(s.OccurrenceIDs, "consumer"), append(s.IsolatedPeakBytes, s.ConsumerAdditionalPeakBytes)
	totals := append(s.StagePeakBytes, s.ConsumerStagePeakBytes)
	limit, fixed, peak := live.Rank(show.Float(granted)), float64(s.AttemptWideFixedBytes), slices.Index(totals, s.CompletePeakBytes)
	scale := 1.01 * max(limit, float64(s.CompletePeakBytes))
	if len(names) > pageRows {
		table.Note = "The first " + whole(pageRows) + " of " + whole(len(names)) + " stages, with the peak and the last"
	}
	for i, name := range names {
		if i >= pageRows && i != peak && i != len(names)-1 {
			continue
		}
		total, kept := float64(totals[i]), float64(totals[i]-own[i])
		bar := &ui.Bar{Limit: ui.Share(limit, scale), Segments: []ui.Segment{
			ui.Span("track", 0, scale, scale), ui.Span("c6", 0, fixed, scale), ui.Span("c5", fixed, kept, scale), ui.Span("c2", kept, total, scale)}}
		row := []ui.Cell{plain(strconv.Itoa(i+1) + ". " + name), {Bar: bar}, figure(&own[i], show.Bytes), figure(&total, show.Bytes), {}}
		if i == peak {
			row[4] = ui.Cell{Text: "Peak", Tone: ui.Info}
		}
		table.Rows = append(table.Rows, row)
	}
	return table
}
