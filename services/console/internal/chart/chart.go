// Package chart lays out time charts for the console's templates to draw as SVG.
//
// Lines live in a 1000 by 100 box that the page stretches. Text, grid lines and marks are placed in percent, so they
// stay sharp at any width and need no inline style. Time that was not measured is a gap, never a zero.
package chart

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"
)

// Chart is values over time, on a grid of equal steps.
type Chart struct {
	Title    string
	From, To time.Time // labels use From's location
	Step     time.Duration
	Unit     Unit
	Max      float64 // the top of the axis, such as a GPU's memory; 0 fits the data
	Series   []Series
	Marks    []Mark
	GapName  string // what a step with no value means; with none, such steps are not shaded
}

// Series is one line. Values[i] covers the step that starts at From + i*Step, and is NaN where nothing was measured.
type Series struct {
	Name   string
	Style  string // CSS classes: a colour c1 to c6, and "area", "dashed" or "faint"
	Values []float64
}

// Mark is something that happened at a moment, such as a fault or a move.
type Mark struct {
	Time  time.Time
	Kind  string // CSS class: "fault", "warn", "move" or "note"
	Label string
	Link  string
}

// Plot is a chart that is ready to draw.
type Plot struct {
	Title   string
	Summary string // for readers who cannot see the lines
	Empty   bool
	Lines   []Line
	Gaps    []Band
	GapName string
	XTicks  []Tick
	YTicks  []Tick
	Marks   []PlacedMark
	Readout string // JSON for the script's hover read-out
}

// Line is a series as SVG path data.
type Line struct{ Name, Style, Stroke, Fill string }

// Band is a stretch of the time axis, in percent.
type Band struct{ X, Width string }

// Tick is a label on an axis, at a position in percent.
type Tick struct{ At, Label string }

// PlacedMark is a mark at a position in percent.
type PlacedMark struct {
	Mark
	X string
}

// MarkKinds names each kind of mark on the plot once, for its legend.
func (p Plot) MarkKinds() (kinds []Line) {
	for _, kind := range []Line{{Name: "Hardware fault", Style: "fault"}, {Name: "Other fault", Style: "warn"}, {Name: "Move", Style: "move"}} {
		if slices.ContainsFunc(p.Marks, func(m PlacedMark) bool { return m.Kind == kind.Style }) {
			kinds = append(kinds, kind)
		}
	}
	return kinds
}

// Blank returns values for every step of the chart, all unmeasured.
func (c Chart) Blank() []float64 {
	return slices.Repeat([]float64{math.NaN()}, c.steps())
}

// Set stores v, unless it is unknown, in the step of values that holds t.
func (c Chart) Set(values []float64, t time.Time, v *float64) {
	if i := int(t.Sub(c.From) / c.Step); v != nil && !math.IsInf(*v, 0) && !t.Before(c.From) && i < len(values) {
		values[i] = *v
	}
}

func (c Chart) steps() int { return int((c.To.Sub(c.From) + c.Step - 1) / c.Step) }

// Layout turns the chart into positions and paths.
func (c Chart) Layout() Plot {
	peak, measured := c.peak()
	top, yTicks := c.Unit.axis(peak, c.Max)
	p := Plot{Title: c.Title, Empty: !measured, GapName: c.GapName, XTicks: c.timeTicks(), YTicks: yTicks, Marks: c.placeMarks()}
	if !measured {
		p.Summary, p.YTicks = c.Title+": nothing was measured in this range", nil
		return p
	}
	for _, s := range c.Series {
		if line := c.line(s, top); line.Stroke != "" {
			p.Lines = append(p.Lines, line)
		}
	}
	p.Summary = fmt.Sprintf("%s over time, at most %s", c.Title, c.Unit.Format(peak))
	p.Gaps, p.Readout = c.gaps(), c.readout()
	return p
}

func (c Chart) peak() (peak float64, measured bool) {
	for _, s := range c.Series {
		for _, v := range s.Values {
			if !math.IsNaN(v) {
				peak, measured = max(peak, v), true
			}
		}
	}
	return peak, measured
}

// share is where t lies between From (0) and To (1).
func (c Chart) share(t time.Time) float64 {
	return min(1, float64(t.Sub(c.From))/float64(c.To.Sub(c.From)))
}

// edge is the share at which step i starts.
func (c Chart) edge(i int) float64 { return c.share(c.From.Add(time.Duration(i) * c.Step)) }

// line draws each run of measured steps from its first edge to its last, so that a lone step shows too.
func (c Chart) line(s Series, top float64) Line {
	var stroke, fill strings.Builder
	y := func(i int) float64 { return 100 - 100*max(0, s.Values[i])/top }
	for _, r := range runs(len(s.Values), func(i int) bool { return !math.IsNaN(s.Values[i]) }) {
		var path strings.Builder
		fmt.Fprintf(&path, "M%.1f %.1f", 1000*c.edge(r.first), y(r.first))
		for i := r.first; i < r.end; i++ {
			fmt.Fprintf(&path, " %.1f %.1f", 500*(c.edge(i)+c.edge(i+1)), y(i))
		}
		fmt.Fprintf(&path, "H%.1f", 1000*c.edge(r.end))
		stroke.WriteString(path.String())
		if strings.Contains(s.Style, "area") {
			fmt.Fprintf(&fill, "%sV100H%.1fZ", path.String(), 1000*c.edge(r.first))
		}
	}
	return Line{Name: s.Name, Style: s.Style, Stroke: stroke.String(), Fill: fill.String()}
}

// gaps are the stretches in which no series has a value. The first or last step alone is none, as the range may hold only a sliver of it.
func (c Chart) gaps() []Band {
	if c.GapName == "" {
		return nil
	}
	var bands []Band
	for _, r := range runs(c.steps(), c.unmeasured) {
		if r.end > 1 && r.first < c.steps()-1 {
			bands = append(bands, Band{X: percent(c.edge(r.first)), Width: percent(c.edge(r.end) - c.edge(r.first))})
		}
	}
	return bands
}

func (c Chart) unmeasured(i int) bool {
	return !slices.ContainsFunc(c.Series, func(s Series) bool { return !math.IsNaN(s.Values[i]) })
}

func (c Chart) placeMarks() []PlacedMark {
	var placed []PlacedMark
	for _, m := range c.Marks {
		if !m.Time.Before(c.From) && !m.Time.After(c.To) {
			placed = append(placed, PlacedMark{Mark: m, X: percent(c.share(m.Time))})
		}
	}
	return placed
}

// readout carries the values as text, so that the script formats nothing but the time.
type readout struct {
	From   int64         `json:"from"`
	To     int64         `json:"to"`
	Step   int64         `json:"step"`
	Series []readoutLine `json:"series"`
	Marks  []readoutMark `json:"marks,omitempty"`
}

type readoutLine struct {
	Name   string `json:"name"`
	Style  string `json:"style"`
	Values string `json:"values"` // joined by "|", which keeps the attribute free of escaped quotes; empty is unmeasured
}

type readoutMark struct {
	At    int64  `json:"at"`
	Kind  string `json:"kind"`
	Label string `json:"label"`
}

func (c Chart) readout() string {
	r := readout{From: c.From.UnixMilli(), To: c.To.UnixMilli(), Step: c.Step.Milliseconds()}
	for _, s := range c.Series {
		texts := make([]string, len(s.Values))
		for i, v := range s.Values {
			if !math.IsNaN(v) {
				texts[i] = c.Unit.Format(v)
			}
		}
		r.Series = append(r.Series, readoutLine{Name: s.Name, Style: s.Style, Values: strings.Join(texts, "|")})
	}
	for _, m := range c.placeMarks() {
		r.Marks = append(r.Marks, readoutMark{At: m.Time.UnixMilli(), Kind: m.Kind, Label: m.Label})
	}
	text, _ := json.Marshal(r) // strings and integers always encode
	return string(text)
}

type run struct{ first, end int }

// runs returns the longest stretches of 0..n-1 for which in holds.
func runs(n int, in func(int) bool) []run {
	var found []run
	for i := range n {
		switch last := len(found) - 1; {
		case !in(i):
		case last >= 0 && found[last].end == i:
			found[last].end++
		default:
			found = append(found, run{i, i + 1})
		}
	}
	return found
}

func percent(share float64) string { return fmt.Sprintf("%.2f%%", 100*share) }
