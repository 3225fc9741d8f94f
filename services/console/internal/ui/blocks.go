package ui

import (
	"fmt"

	"github.com/gpuyard/gpuyard/services/console/internal/chart"
)

// Block is a part of a page. The template "block" picks its template by the type's name.
type Block interface{ block() }

func (Stats) block()     {}
func (Notice) block()    {}
func (Empty) block()     {}
func (Grid) block()      {}
func (Chart) block()     {}
func (Facts) block()     {}
func (Prose) block()     {}
func (Filters) block()   {}
func (Table) block()     {}
func (Attention) block() {}
func (Nodes) block()     {}
func (Catalog) block()   {}

// Tone is the colour of a state. Words or an icon always say the same, for those who cannot see it.
type Tone string

// The tones.
const (
	Good  Tone = "good"
	Warn  Tone = "warn"
	Bad   Tone = "bad"
	Info  Tone = "info"
	Quiet Tone = "quiet"
)

// Link leads to another page.
type Link struct {
	Text, URL, Icon, Note string
	Current               bool
}

// Badge is a state in a word or two.
type Badge struct {
	Text string
	Tone Tone
}

// Field is a name and value that a form carries along unseen.
type Field struct{ Name, Value string }

// RangePicker chooses the time that a page covers.
type RangePicker struct {
	Presets  []Link
	Custom   string // the range in words, if it is no preset
	From, To string // as a datetime-local input takes them
	Keep     []Field
}

// Stats is a row of headline figures.
type Stats []Stat

// Stat is one figure.
type Stat struct {
	Label, Value, Note string
	Tone               Tone
}

// Notice is a line that readers should not miss.
type Notice struct {
	Tone Tone
	Text string
}

// Empty stands where there is nothing to show, and says what to do.
type Empty struct {
	Icon, Title, Text, Command string
	Link                       Link
}

// Grid sets blocks two abreast where there is room.
type Grid []Block

// Chart is a time chart in a card.
type Chart struct{ chart.Plot }

// Facts is a card of names and values.
type Facts struct {
	Title string
	Items []Fact
}

// Fact is one name and value.
type Fact struct {
	Name string
	Cell
}

// Prose is a card of sentences.
type Prose struct {
	Title      string
	Paragraphs []string
}

// Filters narrows the list below it.
type Filters struct {
	Tabs    []Link
	Legend  []Key
	Prompt  string // the search box's placeholder; empty for no box
	Text    string
	Selects []Select
	Keep    []Field
}

// Select is a drop-down filter. Its first option is "All".
type Select struct {
	Name, All, Value string
	Options          []string
}

// Table is rows in a card.
type Table struct {
	Title, Note string
	Class       string
	Legend      []Key
	More        Link
	Columns     []Column
	Rows        [][]Cell
	Empty       Empty // shown in place of no rows
	Pager       *Pager
}

// Key names a colour in a legend.
type Key struct{ Name, Style string }

// Column heads a column. Its class is "", "number", "wrap" or "gauge".
type Column struct {
	Name, Class string
	URL, Sorted string // the link that sorts by it, and "ascending" or "descending" if it is the order now
}

// Cell is a value: text with an optional link and second line, a badge, or a bar.
type Cell struct {
	Text, URL, Note string
	Tone            Tone // makes the text a badge
	Mono, Soft      bool
	Bar             *Bar
}

// Pager leads through a long list.
type Pager struct{ Summary, Previous, Next string }

// Bar is a horizontal gauge. Later segments are drawn over earlier ones.
type Bar struct {
	Segments []Segment
	Limit    string // where a dashed line stands, if anywhere
}

// Segment is a stretch of a bar, in percent.
type Segment struct{ Style, X, Width string }

// Span returns the segment from one value to another, on a bar that ends at whole.
func Span(style string, from, to, whole float64) Segment {
	return Segment{Style: style, X: Share(from, whole), Width: Share(min(to, whole)-from, whole)}
}

// Share writes part of whole as a length from 0% to 100%.
func Share(part, whole float64) string {
	if !(whole > 0 && part > 0) {
		return "0%"
	}
	return fmt.Sprintf("%.1f%%", min(100, 100*part/whole))
}

// Attention lists what needs a person, the worst first.
type Attention struct {
	Items []Concern
	Count string
	More  Link
	Pager *Pager
}

// Concern is one thing that needs a person.
type Concern struct {
	Tone                          Tone
	Icon, Title, Detail, URL, Age string
}

// Nodes shows a tile per GPU, node by node.
type Nodes struct {
	Nodes []Node
	Pager *Pager
}

// Node is one machine's card.
type Node struct {
	Name, URL, Note string
	Badges          []Badge
	Tiles           []Tile
}

// Tile is one GPU at a glance.
type Tile struct {
	URL, Class, Name, State       string
	Utilization, Memory, Heat     string
	UtilizationWidth, MemoryWidth string
	Owner, Owners                 string // in short and in full
	Unowned                       bool
}

// Catalog is a set of cards that each lead to a page.
type Catalog []Entry

// Entry is one card of a catalog.
type Entry struct{ Title, Text, URL, Icon, Command string }
