package pages

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gpuyard/gpuyard/internal/query"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/console/internal/chart"
	"github.com/gpuyard/gpuyard/services/console/internal/show"
	"github.com/gpuyard/gpuyard/services/console/internal/ui"
)

// maxHappenings bounds the faults and moves that a page marks and lists.
const maxHappenings = 100

// happening is a fault or a move, which a page marks on its charts and lists below them.
type happening struct {
	chart.Mark
	kind          ui.Cell
	gpu, workload string
}

// happenings returns the latest faults and moves of a subject in the visit's range, the latest first.
func (s *site) happenings(v *visit, of subject, simulated bool) ([]happening, error) {
	l := of.listing(v, simulated, maxHappenings)
	faults, err := s.DB.ListFaults(v.ctx, l)
	if err != nil {
		return nil, err
	}
	l.State = "done"
	moves, err := s.DB.ListMoves(v.ctx, l)
	var all []happening
	for _, f := range faults {
		all = append(all, faultHappening(v, f))
	}
	for _, m := range moves {
		all = append(all, moveHappening(v, m))
	}
	slices.SortStableFunc(all, func(a, b happening) int { return b.Time.Compare(a.Time) })
	return all[:min(len(all), maxHappenings)], err
}

func moveHappening(v *visit, m query.MoveEntry) happening {
	label := "Moved " + show.ShortWorkload(m.Workload) + " from " + v.gpuName(m.FromGPUID) + " to " + v.gpuName(m.ToGPUID)
	mark := chart.Mark{Time: m.Time, Kind: "move", Label: label, Link: v.link("/migration", "id", m.MigrationID)}
	return happening{mark, ui.Cell{Text: "Move", Tone: ui.Info}, m.FromGPUID, m.Workload}
}

func faultHappening(v *visit, f query.FaultEntry) happening {
	h := happening{gpu: f.GPUID, workload: orEmpty(f.Workload), kind: ui.Cell{Text: capital(cmp.Or(f.Class, "fault")), Tone: ui.Warn}}
	h.Mark = chart.Mark{Time: f.Time, Kind: "warn", Label: faultWords(f.Kind, f.Code, f.Detail), Link: v.with(around(f.Time, 30*time.Minute)...)}
	switch events.FaultClass(f.Class) {
	case events.ClassHardware:
		h.Kind, h.kind.Tone = "fault", ui.Bad
	case events.ClassInfo:
		h.Kind, h.kind.Tone = "note", ui.Quiet
	}
	return h
}

// around returns the parameters of a range that reaches to both sides of a moment.
func around(t time.Time, reach time.Duration) []string {
	return []string{"range", "", "from", t.Add(-reach).UTC().Format(time.RFC3339), "to", t.Add(reach).UTC().Format(time.RFC3339)}
}

func faultWords(kind string, code *int64, detail string) string {
	name := capital(strings.ReplaceAll(kind, "_", " "))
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

func marksOf(all []happening) (marks []chart.Mark) {
	for _, h := range all {
		marks = append(marks, h.Mark)
	}
	return marks
}

func happeningsTable(v *visit, all []happening) ui.Table {
	table := ui.Table{Title: "Faults and moves", Columns: columns("Time", "Kind", "What happened~", "GPU", "Workload"),
		Empty: ui.Empty{Icon: "check", Title: "No fault or move", Text: "None was recorded " + v.span.words() + "."}}
	if len(all) == maxHappenings {
		table.Note = "The latest " + whole(maxHappenings) + ". Narrow the range for earlier ones."
	}
	for _, h := range all {
		table.Rows = append(table.Rows, []ui.Cell{{Text: v.clock(h.Time), URL: h.Link}, h.kind, plain(h.Label), v.gpuCell(h.gpu), v.workloadCell(h.workload)})
	}
	return table
}
