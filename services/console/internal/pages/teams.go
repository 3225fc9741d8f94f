package pages

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/gpuyard/gpuyard/internal/optional"
	"github.com/gpuyard/gpuyard/internal/query"
	"github.com/gpuyard/gpuyard/services/console/internal/chart"
	"github.com/gpuyard/gpuyard/services/console/internal/live"
	"github.com/gpuyard/gpuyard/services/console/internal/show"
	"github.com/gpuyard/gpuyard/services/console/internal/ui"
)

const (
	// maxTeamLines is how many of the largest teams the chart has.
	maxTeamLines = 8
	// maxNamedMembers bounds the users, and the scopes, that are listed for one team.
	maxNamedMembers = 30
	// minChartDays is how many days a chart needs. The first and the last are usually parts of a day.
	minChartDays = 3
)

// teamsPage is the bill: the usage report by team, with each day of it, and who belongs to which team.
func (s *site) teamsPage(req *pageRequest) error {
	if !req.hasRange() && s.Tracker.Size() <= largeFleet {
		req.params.Set("range", "30d")
	}
	const lede = "What each team held, used and owes, by the members and prices of the time."
	if err := req.begin("Teams", "Teams", lede); err != nil {
		return err
	}
	req.page.Range.Presets = append(req.page.Range.Presets, req.monthPresets()...)
	s.useWholeHours(req)

	req.params.Set("by", "team")
	req.params.Del("per")
	_, options, err := readReportOptions(req, "usage")
	if err != nil {
		return err
	}

	members, err := s.DB.TeamMembers(req.ctx)
	if err != nil {
		return err
	}
	if len(members) == 0 {
		req.page.Add(ui.Empty{
			Icon:    "teams",
			Title:   "No team is set up",
			Text:    "Put users and scopes, such as namespaces and Slurm accounts, into teams. Past use is then counted by team too.",
			Command: "gpuyard db team vision --user ana --scope ml",
			Link:    ui.Link{Text: "See use by scope", URL: req.link("/owners", "by", "scope")},
		})
		return nil
	}

	err = s.addBill(req, options)
	if req.pageNumber() == 1 {
		req.page.Add(membersTable(req, members))
	}
	return err
}

// monthPresets are the last calendar month and the present one, in the reader's zone.
func (req *pageRequest) monthPresets() []ui.Link {
	thisMonth := time.Date(req.now.Year(), req.now.Month(), 1, 0, 0, 0, 0, req.now.Location())

	var presets []ui.Link
	for _, from := range []time.Time{thisMonth.AddDate(0, -1, 0), thisMonth} {
		to := from.AddDate(0, 1, 0)
		presets = append(presets, ui.Link{
			Text:    from.Format("Jan"),
			URL:     req.linkHere(fixedRangeParams(from, to)...),
			Current: req.timeRange.from.Equal(from) && req.timeRange.to.Equal(to),
		})
	}
	return presets
}

func (s *site) addBill(req *pageRequest, options query.ReportOptions) error {
	var days pendingRead[[]query.PeriodUsageRow]
	if length := req.timeRange.length(); length >= minChartDays*day && length <= maxSteps*day {
		daily := options
		daily.Per = "day"
		daily.TimeZone = req.now.Location().String()

		read := func(ctx context.Context, during timeRange) ([]query.PeriodUsageRow, error) {
			return s.DB.UsagePer(ctx, during.applyTo(daily))
		}
		days = startFleetRead(s, req, s.background.dailyUsage, options.Split, read)
	}

	rows, err := s.readUsage(req, options)
	if err != nil {
		return err
	}
	rows, simulated := chooseRows(req, rows, func(row query.UsageRow) bool { return row.Simulated })
	if len(rows) == 0 {
		req.page.Add(ui.Notice{Tone: ui.Quiet, Text: "No GPU was measured " + req.timeRange.phrase() + "."})
		return nil
	}

	req.page.Actions = []ui.Link{req.csvLink("usage")}
	req.page.Add(usageStats(rows))
	if days != nil && req.pageNumber() == 1 {
		err = addWhenRead(req, days, func(days []query.PeriodUsageRow) ui.Block {
			return dailyChart(req, rows, filter(days, func(row query.PeriodUsageRow) bool { return row.Simulated == simulated }))
		})
	}

	filters := req.filters("Filter by team", nil)
	filters.Keep = req.hiddenFields("q", "split")
	filters.Selects = []ui.Select{splitSelect(options)}
	table := usageTable(req, rows, options.By)
	table.More = ui.Link{Text: "Day by day", URL: req.link("/reports/usage", "by", "team", "per", "day", "split", options.Split)}
	req.page.Add(filters, table)
	return err
}

// dailyChart has a line for each of the largest teams in totals.
// It runs from the first day that was measured to the last, and is nil if those are too close.
func dailyChart(req *pageRequest, totals []query.UsageRow, days []query.PeriodUsageRow) ui.Block {
	if len(days) == 0 {
		return nil
	}
	first := days[0].Period
	length := days[len(days)-1].Period.Sub(first) + day
	if length < minChartDays*day {
		return nil
	}

	// A period is a date, given in UTC. Each is one step of the chart, even if the reader's clocks change on it.
	from := time.Date(first.Year(), first.Month(), first.Day(), 0, 0, 0, 0, req.now.Location())
	base := chart.Chart{From: from, To: from.Add(length), Step: day, GapName: "Not measured"}
	place := func(row query.PeriodUsageRow) time.Time { return from.Add(row.Period.Sub(first)) }

	teams := filter(totals, func(row query.UsageRow) bool { return optional.OrZero(row.Name) != query.NoOwner })
	slices.SortStableFunc(teams, func(a, b query.UsageRow) int {
		return cmp.Compare(live.Rank(b.AllocatedGPUHours), live.Rank(a.AllocatedGPUHours))
	})

	var lines []chart.Series
	for i, team := range firstN(teams, maxTeamLines) {
		line := chart.Series{Name: cmp.Or(optional.OrZero(team.Name), noTeam), Style: colour(i), Values: base.Blank()}

		// A team held nothing on a day that was measured, and has no row of it.
		for _, row := range days {
			base.Set(line.Values, place(row), new(0.0))
		}
		for _, row := range days {
			if optional.OrZero(row.Name) == optional.OrZero(team.Name) {
				base.Set(line.Values, place(row), row.AllocatedGPUHours)
			}
		}
		lines = append(lines, line)
	}
	return drawChart(base, "GPU-hours allocated each day", chart.Unit{Format: show.Number}, 0, lines...)
}

// membersTable lists who belongs to each team now.
func membersTable(req *pageRequest, members []query.TeamMember) ui.Table {
	users := map[string][]string{}
	scopes := map[string][]string{}
	var teams []string
	for _, member := range members {
		hasBegun := member.Since == nil || !member.Since.After(req.now)
		hasEnded := member.Until != nil && !member.Until.After(req.now)
		if member.Team == nil || !hasBegun || hasEnded {
			continue
		}

		team := *member.Team
		teams = append(teams, team)
		if member.UserName != nil {
			users[team] = append(users[team], *member.UserName)
		} else {
			scopes[team] = append(scopes[team], optional.OrZero(member.Scope))
		}
	}
	slices.Sort(teams)
	matches := containing(req.searchText())
	teams = filter(slices.Compact(teams), matches)

	table := ui.Table{
		Title:   "Members now",
		Note:    "A job belongs to its scope's team, or else to its user's",
		Columns: []ui.Column{textColumn("Team"), proseColumn("Scopes"), proseColumn("Users"), textColumn("Trouble")},
		Empty:   ui.Empty{Icon: "teams", Title: "No member", Text: "gpuyard db team lists past and future ones."},
	}
	if len(teams) > pageRows {
		table.Note = "The first " + formatInt(pageRows) + " of " + show.Count(len(teams), "team")
	}
	for _, team := range firstN(teams, pageRows) {
		table.Rows = append(table.Rows, []ui.Cell{
			req.teamCell(&team),
			membersCell(scopes[team]),
			membersCell(users[team]),
			req.linkCell("Findings", "/findings", "team", team),
		})
	}
	return table
}

func membersCell(names []string) ui.Cell {
	if len(names) == 0 {
		return ui.Cell{Text: "None", Soft: true}
	}

	slices.Sort(names)
	return andOthers(listCell(firstN(names, maxNamedMembers)), len(names)-maxNamedMembers)
}
