package pages

import (
	"cmp"

	"github.com/gpuyard/gpuyard/internal/explain"
	"github.com/gpuyard/gpuyard/internal/query"
	"github.com/gpuyard/gpuyard/services/console/internal/live"
	"github.com/gpuyard/gpuyard/services/console/internal/show"
	"github.com/gpuyard/gpuyard/services/console/internal/ui"
)

func (s *site) moves(v *visit) error {
	if err := v.begin("Migrations", "Migrations", "Moves of workloads between GPUs, and whether they helped. A gain is the fall in overload, in percent of one GPU."); err != nil {
		return err
	}
	state, tabs, err := v.stateTabs("", "All", "advice", "Advice", "pending", "Pending", "done", "Done", "failed", "Failed or expired")
	if err != nil {
		return err
	}
	totals, err := s.DB.SumMoves(v.ctx, v.listing(false))
	if err != nil {
		return err
	}
	totals, simulated := chosen(v, totals, func(t query.MoveTotals) bool { return t.Simulated })
	if len(totals) == 0 {
		v.page.Add(ui.Empty{Icon: "move", Title: "No move " + v.span.words(), Command: "gpuyard plan",
			Text: "The planner proposes a move only when it expects the move to pay. Ask it what it would move now, and why the rest stays."})
		return nil
	}
	l := v.listing(simulated)
	l.State = state
	moves, err := s.DB.ListMoves(v.ctx, l)
	if err == nil {
		v.page.Add(moveStats(totals[0]), v.filters("Workload, node, cause or id", tabs), movesTable(v, moves))
	}
	return err
}

func moveStats(t query.MoveTotals) ui.Stats {
	return ui.Stats{
		{Label: "Done", Value: whole(t.Done), Note: whole(t.Failed) + " failed or expired"},
		{Label: "Advised", Value: whole(t.Advice), Note: whole(t.Pending) + " under way"},
		{Label: "Helped", Value: whole(t.Helped), Note: "of " + whole(t.Measured) + " measured", Tone: toneIf(t.Helped, ui.Good)},
		{Label: "Mean gain", Value: show.Or(t.MeasuredGainPercent, show.Percent), Note: show.Or(t.PredictedGainPercent, show.Percent) + " was predicted"},
		{Label: "Mean pause", Value: show.Or(t.CostSeconds, show.Seconds), Note: "of a moved workload"},
	}
}

func moveState(step string, advice bool) string {
	if advice {
		return "advice"
	}
	return step
}

func movesTable(v *visit, moves []query.MoveEntry) ui.Table {
	moves, pager := trim(v, moves)
	table := ui.Table{Title: "Moves", Pager: pager, Empty: v.noMatch(),
		Columns: columns("Move", "State", "Workload", "From", "To", "Cause", "Predicted gain>", "Measured gain>", "Proposed")}
	for _, m := range moves {
		table.Rows = append(table.Rows, []ui.Cell{v.idCell("/migration", m.MigrationID), stateCell(moveState(m.Step, m.Advice)), v.workloadCell(m.Workload),
			v.gpuCell(m.FromGPUID), v.gpuCell(m.ToGPUID), words(m.Cause),
			figure(m.PredictedGainPercent, show.Percent), figure(m.MeasuredGainPercent, show.Percent), v.timeCell(m.Time)})
	}
	return table
}

func (s *site) move(v *visit) error {
	v.page.Section, v.page.Crumbs = "Migrations", []ui.Link{{Text: "Migrations", URL: v.link("/migrations")}}
	steps, err := s.DB.MigrationSteps(v.ctx, v.param("id"))
	if err != nil || len(steps) == 0 {
		return cmp.Or(err, notFound("move", "A new one shows within seconds. Otherwise check the id, or search for its first characters."))
	}
	m := steps[len(steps)-1]
	v.page.Title, v.page.Badges = "Move "+live.Clip(m.MigrationID, shortID), []ui.Badge{stateBadge(moveState(m.Step, m.Advice))}
	v.page.Lede = show.Text(m.Workload) + ", from " + v.gpuName(show.Text(m.FromGPUID)) + " to " + v.gpuName(show.Text(m.ToGPUID))
	v.dataset(!m.Simulated, m.Simulated)
	v.span = window{from: steps[0].Time.Add(-margin).In(v.now.Location()), to: m.Time.Add(margin)}
	if v.span.to.After(v.now) {
		v.span.to, v.page.Refresh = latest(v.now, m.Time), int(liveInterval.Seconds())
	}
	v.page.Add(ui.Stats{
		{Label: "Predicted gain", Value: show.Or(m.PredictedGainPercent, show.Percent), Note: "of one GPU"},
		{Label: "Measured gain", Value: show.Or(m.MeasuredGainPercent, show.Percent), Note: "of one GPU"},
		{Label: "Predicted pause", Value: show.Or(m.PredictedCostSeconds, show.Seconds), Note: "for " + show.Or(m.MemoryBytes, show.Bytes)},
		{Label: "Measured pause", Value: show.Or(m.MeasuredCostSeconds, show.Seconds), Note: "from claim to report"},
	})
	return s.moveBody(v, steps)
}

func (s *site) moveBody(v *visit, steps []query.MigrationStep) error {
	m := steps[len(steps)-1]
	v.page.Add(ui.Grid{ui.Prose{Title: "Why, and what came of it", Paragraphs: v.named(explain.Migration(steps)...)}, moveFacts(v, m)})
	var charts ui.Grid
	for _, end := range [][2]string{{"Source", show.Text(m.FromGPUID)}, {"Target", show.Text(m.ToGPUID)}} {
		plot, _, err := s.past(v, subject{gpu: end[1]}, m.Simulated)
		if err != nil {
			return err
		}
		charts = append(charts, plot.fixed().utilization(end[0]+": "+v.gpuName(end[1])))
	}
	v.page.Add(charts)
	return nil
}

func moveFacts(v *visit, m query.MigrationStep) ui.Facts {
	return ui.Facts{Title: "About", Items: []ui.Fact{
		fact("Id", ui.Cell{Text: m.MigrationID, Mono: true}), fact("Workload", v.workloadCell(orEmpty(m.Workload))),
		fact("From", v.gpuCell(orEmpty(m.FromGPUID))), fact("To", v.gpuCell(orEmpty(m.ToGPUID))), fact("Cause", words(m.Cause)),
		fact("Policy", words(m.Policy)), fact("Executor", words(m.Executor)), fact("Target's grant", v.idCell("/grant", orEmpty(m.GrantID))),
	}}
}
