package pages

import (
	"cmp"
	"slices"

	"github.com/gpuyard/gpuyard/internal/optional"
	"github.com/gpuyard/gpuyard/internal/query"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/console/internal/ui"
)

// maxOwnActions bounds the actions on the page of a job, a GPU or a node.
const maxOwnActions = 8

var actionTabs = []stateTab{
	{value: "", label: "All"},
	{value: string(events.OutcomeDone), label: "Done"},
	{value: string(events.OutcomeDryRun), label: "Dry runs"},
	{value: string(events.OutcomeFailed), label: "Failed"},
}

// actionKind says how a kind of action is shown.
type actionKind struct {
	kind events.ActionKind
	verb string // follows "Would" and "Failed to"
	tone ui.Tone
	// counted gives it a figure at the top of the page.
	counted bool
}

var actionKinds = []actionKind{
	{kind: events.ActionQuarantined, verb: "quarantine", tone: ui.Warn, counted: true},
	{kind: events.ActionLifted, verb: "lift", tone: ui.Good},
	{kind: events.ActionEvacuated, verb: "evacuate", tone: ui.Info, counted: true},
	{kind: events.ActionLanded, verb: "land", tone: ui.Good},
	{kind: events.ActionWarned, verb: "warn", tone: ui.Info, counted: true},
	{kind: events.ActionSpared, verb: "spare", tone: ui.Good},
	{kind: events.ActionReclaimed, verb: "reclaim", tone: ui.Warn, counted: true},
	{kind: events.ActionHalted, verb: "halt", tone: ui.Bad, counted: true},
	{kind: events.ActionResumed, verb: "resume", tone: ui.Good},
	{kind: events.ActionEmptied, verb: "empty", tone: ui.Info},
	{kind: events.ActionReused, verb: "reuse", tone: ui.Info},
}

// actionsPage lists the actions of a range, under a count of the main kinds.
func (s *site) actionsPage(req *pageRequest) error {
	const lede = "What executors and the planner did to nodes, GPUs and jobs. A dry run only says what would have been done."
	if err := req.begin("Actions", "Actions", lede); err != nil {
		return err
	}
	outcome, tabs, err := req.stateTabs(actionTabs)
	if err != nil {
		return err
	}

	totals, err := s.DB.SumActions(req.ctx, req.narrowedListing(false))
	if err != nil {
		return err
	}
	totals, simulated := chooseRows(req, totals, func(t query.ActionTotals) bool { return t.Simulated })
	if len(totals) == 0 && req.chips() == nil {
		req.page.Add(ui.Empty{
			Icon:  "action",
			Title: "No action was recorded " + req.timeRange.phrase(),
			Text: "An executor quarantines faulty GPUs, evacuates their jobs and reclaims idle ones, through Slurm or Kubernetes." +
				" Without --execute, it only records what it would do.",
			Command: "gpuyard executor slurm",
			Link:    req.allTimeLink(),
		})
		return nil
	}

	listing := req.narrowedListing(simulated)
	listing.State = outcome
	listing.Kind = req.param("kind")
	actions, err := s.DB.ListActions(req.ctx, listing)
	if err != nil {
		return err
	}

	kinds := ui.Select{Name: "kind", All: "Every kind", Value: listing.Kind}
	for _, known := range actionKinds {
		kinds.Options = append(kinds.Options, string(known.kind))
	}
	filters := req.filters("Job, user, node or words", tabs)
	filters.Keep = req.hiddenFields("q", "kind")
	filters.Chips = req.chips()
	filters.Selects = []ui.Select{kinds}

	actions, pager := trimListing(req, actions)
	table := actionsTable(req, actions)
	table.Pager = pager
	req.page.Add(actionStats(totals), filters, table)
	return nil
}

// actionStats count only what was done. Dry runs and failures stand below each figure.
func actionStats(totals []query.ActionTotals) (stats ui.Stats) {
	for _, known := range actionKinds {
		if !known.counted {
			continue
		}

		var total query.ActionTotals
		if i := slices.IndexFunc(totals, func(t query.ActionTotals) bool { return t.Kind == known.kind }); i >= 0 {
			total = totals[i]
		}
		stats = append(stats, ui.Stat{
			Label: stateName(string(known.kind)),
			Value: formatInt(total.Done),
			Note:  formatInt(total.DryRun) + " in dry runs, " + formatInt(total.Failed) + " failed",
		})
	}
	return stats
}

// addOwnActions adds the latest actions on a job, a GPU or a node in the page's range, if it has any.
func (s *site) addOwnActions(req *pageRequest, about subject, simulated bool) error {
	listing := about.listing(req, simulated, maxOwnActions+1)
	actions, err := s.DB.ListActions(req.ctx, listing)
	if len(actions) == 0 {
		return err
	}

	table := actionsTable(req, firstN(actions, maxOwnActions))
	if len(actions) > maxOwnActions {
		table.More = ui.Link{
			Text: "See all",
			URL:  req.link("/actions", "gpu", listing.GPU, "node", listing.Node, "workload", listing.Workload),
		}
	}
	req.page.Add(table)
	return nil
}

func actionsTable(req *pageRequest, actions []query.ActionEntry) ui.Table {
	table := ui.Table{
		Title: "Actions",
		Class: "stacked",
		Empty: req.noMatch(),
		Columns: []ui.Column{
			textColumn("Action"),
			textColumn("On"),
			proseColumn("Why"),
			textColumn("Time"),
		},
	}

	for _, action := range actions {
		table.Rows = append(table.Rows, []ui.Cell{
			actionCell(action),
			req.actionSubjectCell(action),
			req.actionReasonCell(action),
			{Text: req.formatTime(action.Time), Note: "by " + action.Actor},
		})
	}
	return table
}

// actionCell names an action. Only one that took place is named in the past tense, and has its kind's colour.
func actionCell(action query.ActionEntry) ui.Cell {
	known := actionKind{verb: string(action.Kind), tone: ui.Info}
	if i := slices.IndexFunc(actionKinds, func(k actionKind) bool { return k.kind == action.Kind }); i >= 0 {
		known = actionKinds[i]
	}

	badge := ui.Badge{Text: "Failed to " + known.verb, Tone: ui.Bad}
	switch action.Outcome {
	case events.OutcomeDone:
		badge = ui.Badge{Text: stateName(string(action.Kind)), Tone: known.tone}
	case events.OutcomeDryRun:
		badge = ui.Badge{Text: "Dry run: would " + known.verb, Tone: ui.Quiet}
	}
	return ui.Cell{Badges: []ui.Badge{badge}}
}

func (req *pageRequest) actionSubjectCell(action query.ActionEntry) ui.Cell {
	switch {
	case action.Workload != nil:
		cell := req.workloadCell(*action.Workload)
		cell.Note = "on " + cmp.Or(optional.OrZero(action.ToNode), optional.OrZero(action.Node))
		if action.UserName != nil {
			cell.Note = *action.UserName + ", " + cell.Note
		}
		return cell
	case action.GPUID != nil:
		return req.gpuCell(*action.GPUID)
	case action.Node != nil:
		return req.nodeCell(*action.Node)
	}
	return textCell("The fleet")
}

func (req *pageRequest) actionReasonCell(action query.ActionEntry) ui.Cell {
	cell := ui.Cell{Text: req.withGPUNames(action.Reason), Note: req.withGPUNames(optional.OrZero(action.Detail))}
	if action.MigrationID != nil {
		cell.URL = req.link("/migration", "id", *action.MigrationID)
	}

	if action.Due != nil && action.Outcome == events.OutcomeDone {
		if cell.Note != "" {
			cell.Note += "; "
		}
		cell.Note += "may be reclaimed from " + req.formatTime(*action.Due)
	}
	return cell
}
