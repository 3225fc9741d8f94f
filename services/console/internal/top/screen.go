package top

import (
	"cmp"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/gpuyard/gpuyard/internal/render"
	"github.com/gpuyard/gpuyard/services/console/internal/live"
	"github.com/gpuyard/gpuyard/services/console/internal/show"
)

// Styles, as SGR parameters.
const (
	bold    = "1"
	dim     = "2"
	reverse = "7"
	red     = "31"
	green   = "32"
	yellow  = "33"
	blue    = "34"
	cyan    = "36"
)

// screen is the state of the live view. Drawing it does no I/O.
type screen struct {
	View
	width, height int
	colour        bool
	warning       string
	typing        bool // keys go to the filter
	first, room   int  // the first row shown, and how many fit
}

// column is one field of a row. Where the terminal is narrower than need, the column is left out.
type column struct {
	title       string
	width, need int // a width of 0 takes the rest of the line
	right       bool
	cell        func(row) (text, style string)
}

// lines returns exactly the screen's height in lines, none wider than the screen.
func (s *screen) lines(gpus []*live.GPU, now time.Time) []string {
	lines, rows := s.heading(gpus, now), s.rows(gpus)
	s.room = max(1, s.height-len(lines)-2)
	s.first = max(0, min(s.first, len(rows)-s.room))
	shown, columns := rows[s.first:min(len(rows), s.first+s.room)], s.columns(gpus)
	lines = append(lines, s.line(columns, reverse, func(c column) (string, string) { return c.title, reverse }))
	for _, r := range shown {
		lines = append(lines, s.line(columns, "", func(c column) (string, string) { return c.cell(r) }))
	}
	if len(rows) == 0 {
		lines = append(lines, s.paint(fit(s.hint(len(gpus)), s.width, false), dim))
	}
	lines = append(lines, make([]string, s.height)...)[:s.height-1]
	return append(lines, s.footer(len(shown), len(rows)))
}

func (s *screen) hint(gpus int) string {
	switch {
	case gpus == 0:
		return "No GPU has reported. Run `gpuyard producer` on a node, or try `gpuyard up --demo`."
	case s.Filter != "":
		return "Nothing matches the filter. Esc clears it."
	}
	return "No GPU has an owner."
}

func (s *screen) heading(gpus []*live.GPU, now time.Time) []string {
	title := "gpuyard top"
	lines := []string{s.paint(fit(title+fit(now.Format(time.TimeOnly), s.width-len(title), true), s.width, false), bold)}
	for _, simulated := range []bool{false, true} {
		if t := live.Sum(gpus, simulated); t.GPUs > 0 {
			lines = append(lines, fit(census(t, simulated), s.width, false), fit(load(t), s.width, false))
		}
	}
	return append(lines, s.paint(fit(s.warning, s.width, false), yellow))
}

func census(t live.Totals, simulated bool) string {
	noun := "GPU"
	if simulated {
		noun = "simulated GPU"
	}
	return fmt.Sprintf("%s on %s: %d idle, %d free, %d out of service, %d stale", show.Count(t.GPUs, noun), show.Count(t.Nodes, "node"), t.Idle, t.Free, t.Broken, t.Stale)
}

func load(t live.Totals) string {
	return fmt.Sprintf("Utilisation %s   Memory %s of %s   Power %s", show.Or(t.Utilization, show.Percent),
		show.Or(t.MemoryUsed, show.Bytes), show.Or(t.MemoryAll, show.Bytes), show.Or(t.Power, show.Watts))
}

func (s *screen) footer(shown, all int) string {
	if s.typing {
		return fit("Filter: "+s.Filter+"█", s.width, false)
	}
	other, filter := "owners", "/ filter"
	if s.Owners {
		other = "GPUs"
	}
	if s.Filter != "" {
		filter += ": " + s.Filter
	}
	text := fmt.Sprintf("%d-%d of %d   q quit   ↑↓ scroll   o %s   s sort: %s   %s", s.first+min(1, shown), s.first+shown, all, other, s.Sort, filter)
	return s.paint(fit(text, s.width, false), dim)
}

func (s *screen) columns(gpus []*live.GPU) []column {
	nodeWidth, placeWidth, mixed := 4, 3, false
	for _, g := range gpus {
		nodeWidth, mixed = max(nodeWidth, len(g.Node)), mixed || g.Simulated != gpus[0].Simulated
		if g.Parent != "" || g.Index == nil {
			placeWidth = 12
		}
	}
	columns := []column{{title: "NODE", width: min(nodeWidth, s.width/5), cell: func(r row) (string, string) { return r.gpu.Node, "" }}}
	if mixed {
		columns = append(columns, column{title: "SIM", width: 3, cell: simulatedCell})
	}
	columns = append(columns,
		column{title: "GPU", width: placeWidth, cell: func(r row) (string, string) { return r.place(), "" }},
		column{title: "MODEL", width: 18, need: 160, cell: func(r row) (string, string) { return strings.TrimPrefix(r.gpu.Model, "NVIDIA "), dim }},
		column{title: "STATE", width: 9, cell: stateCell},
		column{title: "UTIL", width: 4, right: true, cell: func(r row) (string, string) { return show.Or(r.utilization, show.Percent), "" }},
		column{width: 10, need: 100, cell: func(r row) (string, string) { return gauge(r.utilization, new(100.0)), cyan }},
		column{title: "MEMORY", width: 8, right: true, cell: func(r row) (string, string) { return show.Or(r.memory, show.Bytes), "" }},
		column{width: 10, need: 120, cell: func(r row) (string, string) { return gauge(r.memory, r.gpu.MemoryTotal), blue }},
	)
	return append(columns, s.lastColumns()...)
}

func (s *screen) lastColumns() []column {
	user := column{title: "USER", width: 10, need: 80, cell: func(r row) (string, string) { return strings.Join(r.users(), ","), "" }}
	owner := column{title: "OWNER", cell: func(r row) (string, string) { return strings.Join(r.workloads(), ", "), "" }}
	if s.Owners {
		return []column{{title: "PROCESSES", width: 18, need: 100, cell: func(r row) (string, string) { return strings.Join(r.processes(), ", "), dim }}, user, owner}
	}
	return []column{
		{title: "TEMP", width: 5, need: 90, right: true, cell: func(r row) (string, string) { return show.Or(r.gpu.Temperature, show.Celsius), "" }},
		{title: "POWER", width: 7, need: 110, right: true, cell: func(r row) (string, string) { return show.Or(r.gpu.Power, show.Watts), "" }},
		user, owner,
	}
}

func simulatedCell(r row) (string, string) {
	if r.gpu.Simulated {
		return "yes", dim
	}
	return "", ""
}

func stateCell(r row) (string, string) {
	state := r.gpu.State
	switch {
	case state.Broken():
		return string(state), bold + ";" + red
	case state == live.Idle || state == live.Throttled || state == live.Stale:
		return string(state), yellow
	case state == live.Busy:
		return string(state), green
	}
	return string(state), dim
}

// gauge is a bar of ten cells, and blank if the share is unknown.
func gauge(part, whole *float64) string {
	if part == nil || whole == nil || *whole <= 0 {
		return ""
	}
	filled := int(math.Round(10 * max(0, min(1, *part / *whole))))
	return strings.Repeat("■", filled) + strings.Repeat("·", 10-filled)
}

// line sets one cell of each column that fits, with a space in the style between after each.
func (s *screen) line(columns []column, between string, cell func(column) (text, style string)) string {
	var b strings.Builder
	left := s.width
	for _, c := range columns {
		if s.width < c.need || left <= 0 {
			continue
		}
		text, style := cell(c)
		width := min(cmp.Or(c.width, left), left)
		b.WriteString(s.paint(fit(text, width, c.right), style))
		if left -= width + 1; left >= 0 {
			b.WriteString(s.paint(" ", between))
		}
	}
	return b.String()
}

func (s *screen) paint(text, style string) string {
	if style == "" || !s.colour {
		return text
	}
	return "\x1b[" + style + "m" + text + "\x1b[0m"
}

// fit makes text harmless to the terminal, and exactly width columns wide. Everything on the screen passes through it.
func fit(text string, width int, right bool) string {
	if width <= 0 {
		return ""
	}
	if text = render.Safe(text); render.Width(text) > width {
		text = cut(text, width-1) + "…"
	}
	padding := strings.Repeat(" ", width-render.Width(text))
	if right {
		return padding + text
	}
	return text + padding
}

func cut(text string, width int) string {
	for i, r := range text {
		if width -= render.Width(string(r)); width < 0 {
			return text[:i]
		}
	}
	return text
}
