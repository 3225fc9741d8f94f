package pages

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gpuyard/gpuyard/internal/optional"
	"github.com/gpuyard/gpuyard/internal/query"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/console/internal/chart"
	"github.com/gpuyard/gpuyard/services/console/internal/show"
	"github.com/gpuyard/gpuyard/services/console/internal/ui"
)

const (
	// maxTimelineEvents bounds the faults and moves that a page marks and lists.
	maxTimelineEvents = 100
	// faultMargin is the time before and after a fault that its link shows.
	faultMargin = 30 * time.Minute
)

// timelineEvent is a fault or a move, which a page marks on its charts and lists below them.
type timelineEvent struct {
	mark     chart.Mark
	badge    ui.Cell // names its kind in the list
	gpu      string
	workload string
}

// readTimeline returns the latest faults and moves of a subject in the page's range, the latest first.
func (s *site) readTimeline(req *pageRequest, about subject, simulated bool) ([]timelineEvent, error) {
	listing := about.listing(req, simulated, maxTimelineEvents)
	faults, err := s.DB.ListFaults(req.ctx, listing)
	if err != nil {
		return nil, err
	}
	listing.State = "done"
	moves, err := s.DB.ListMoves(req.ctx, listing)

	var timeline []timelineEvent
	for _, fault := range faults {
		timeline = append(timeline, faultEvent(req, fault))
	}
	for _, move := range moves {
		timeline = append(timeline, moveEvent(req, move))
	}

	slices.SortStableFunc(timeline, func(a, b timelineEvent) int { return b.mark.Time.Compare(a.mark.Time) })
	return firstN(timeline, maxTimelineEvents), err
}

func moveEvent(req *pageRequest, move query.MoveEntry) timelineEvent {
	label := "Moved " + show.ShortWorkload(move.Workload) +
		" from " + req.gpuName(move.FromGPUID) + " to " +
		req.targetCell(move.ToGPUID, move.ToGPUIDs, move.ToNode, move.Scheduler).Text

	return timelineEvent{
		mark: chart.Mark{
			Time:  move.Time,
			Kind:  "move",
			Label: label,
			Link:  req.link("/migration", "id", move.MigrationID),
		},
		badge:    ui.Cell{Text: "Move", Tone: ui.Info},
		gpu:      move.FromGPUID,
		workload: move.Workload,
	}
}

func faultEvent(req *pageRequest, fault query.FaultEntry) timelineEvent {
	event := timelineEvent{
		mark: chart.Mark{
			Time:  fault.Time,
			Kind:  "warn",
			Label: describeFault(fault.Kind, fault.Code, fault.Detail),
			Link:  req.linkHere(rangeParamsAround(fault.Time, faultMargin)...),
		},
		badge:    ui.Cell{Text: capitalize(cmp.Or(fault.Class, "fault")), Tone: ui.Warn},
		gpu:      fault.GPUID,
		workload: optional.OrZero(fault.Workload),
	}

	switch events.FaultClass(fault.Class) {
	case events.ClassHardware:
		event.mark.Kind = "fault"
		event.badge.Tone = ui.Bad
	case events.ClassInfo:
		event.mark.Kind = "note"
		event.badge.Tone = ui.Quiet
	}
	return event
}

// describeFault writes a fault's name and its detail: "XID 79: fell off the bus".
func describeFault(kind string, code *int64, detail string) string {
	name := capitalize(strings.ReplaceAll(kind, "_", " "))
	switch {
	case kind == string(events.FaultXID) && code != nil:
		name = "XID " + strconv.FormatInt(*code, 10)
	case kind == string(events.FaultECC):
		name = "ECC"
	}

	if detail == "" {
		return name
	}
	return name + ": " + detail
}

func marksOf(timeline []timelineEvent) (marks []chart.Mark) {
	for _, event := range timeline {
		marks = append(marks, event.mark)
	}
	return marks
}

func timelineTable(req *pageRequest, timeline []timelineEvent) ui.Table {
	table := ui.Table{
		Title: "Faults and moves",
		Columns: []ui.Column{
			textColumn("Time"),
			textColumn("Kind"),
			proseColumn("What happened"),
			textColumn("GPU"),
			textColumn("Workload"),
		},
		Empty: ui.Empty{
			Icon:  "check",
			Title: "No fault or move",
			Text:  "None was recorded " + req.timeRange.phrase() + ".",
		},
	}
	if len(timeline) == maxTimelineEvents {
		table.Note = "The latest " + formatInt(maxTimelineEvents) + ". Narrow the range for earlier ones."
	}

	for _, event := range timeline {
		table.Rows = append(table.Rows, []ui.Cell{
			{Text: req.formatTime(event.mark.Time), URL: event.mark.Link},
			event.badge,
			textCell(event.mark.Label),
			req.gpuCell(event.gpu),
			req.workloadCell(event.workload),
		})
	}
	return table
}
