package smilog

import (
	"errors"
	"fmt"

	"github.com/gpuyard/gpuyard/internal/sheet"
)

// tool describes a program that writes a header, and then one row a line.
type tool struct {
	// separators are those that its logs may have.
	separators string
	// layoutOf reads the names of a header. It returns nil for names that are not this tool's.
	layoutOf func(names []string) *layout
	// advice is the next step for a header that has no reading.
	advice string
}

// timing is what the rows of a log say of their time.
type timing int

const (
	noTimes timing = iota
	timesOfDay
	timestamps
)

// dialect is how one log of rows is written.
type dialect struct {
	tool      *tool
	separator rune
	layout    *layout
	// headerLine is the first header's line, or 0 if there is none.
	headerLine int
	// decimal is the decimal mark, or 0 if nothing has shown it.
	decimal byte
	// order is the order of dates, or "" if nothing has shown it.
	order  sheet.DateOrder
	timing timing
}

// learn completes the dialect from the head of a log.
func (d *dialect) learn(head []sheet.Line, options Options) error {
	if len(options.Columns) > 0 {
		if err := d.useColumns(head, options.Columns); err != nil {
			return err
		}
	}
	if err := d.check(d.layout); err != nil {
		return err
	}

	d.decimal = options.Decimal
	d.order = options.DateOrder
	for _, l := range head {
		d.learnSpelling(sheet.Split(l.Text, d.separator))
	}
	if d.decimal == 0 && (d.separator == ',' || d.separator == ' ') {
		d.decimal = '.'
	}

	switch {
	case options.Start == "" && d.timing == noTimes && d.layout.has(timestamp):
		d.timing = timestamps // None could be read, and each row's error will say why.
	case options.Start != "" && d.timing == timestamps:
		return errors.New("the log has timestamps of its own: leave --start out")
	case options.Start != "" && d.timing == noTimes && d.layout.has(processID) && !d.layout.listsIdleGPUs:
		return errors.New("a log of processes has no row while none runs, so --cadence cannot give its times: " +
			"log a timestamp too")
	}
	return nil
}

// check refuses a layout from which no sample can be made.
func (d *dialect) check(l *layout) error {
	if !l.hasReading() {
		return errors.New("no column is a reading such as utilization.gpu, memory.used or pid: " + d.tool.advice)
	}
	return nil
}

// findHeader returns the first header of the tool that has readings and times, split by the separator that shows the
// most known columns. Failing that it returns the best that there is, or a dialect with no layout.
func findHeader(head []sheet.Line, t *tool) dialect {
	best := dialect{tool: t}
	for _, l := range head {
		for _, separator := range t.separators {
			header := t.parseHeader(sheet.Split(l.Text, separator))
			if header == nil {
				continue
			}

			showsMore := l.Number == best.headerLine && merit(header) == merit(best.layout) && header.known > best.layout.known
			if showsMore || merit(header) > merit(best.layout) {
				best = dialect{tool: t, separator: separator, layout: header, headerLine: l.Number}
			}
		}

		if merit(best.layout) == readingsAndTimes {
			break
		}
	}
	return best
}

// These rank the lines that may be a log's header.
const (
	noHeader = iota
	noReadings
	readingsAlone
	readingsAndTimes
)

func merit(l *layout) int {
	switch {
	case l == nil:
		return noHeader
	case !l.hasReading():
		return noReadings
	case !l.has(timestamp):
		return readingsAlone
	}
	return readingsAndTimes
}

// parseHeader returns the layout that cells name, or nil if they are no header.
func (t *tool) parseHeader(cells []string) *layout {
	// A shell loop that puts the time before every line puts it before the header too.
	var stamps []string
	switch {
	case len(cells) > 2 && sheet.IsClock(cells[1]) && sheet.IsDate(cells[0]):
		stamps = []string{"date", "time"}
	case len(cells) > 1 && (sheet.IsClock(cells[0]) || sheet.IsTimestamp(cells[0])):
		stamps = []string{"timestamp"}
	}

	names := cells[len(stamps):]
	if len(names) == 0 || startsWithDigit(names[0]) {
		return nil
	}
	header := t.layoutOf(append(stamps, names...))
	if header == nil || stamps != nil && !header.hasReading() {
		return nil
	}
	return header
}

// useColumns puts the given names in place of a header, and checks them against the log.
func (d *dialect) useColumns(head []sheet.Line, names []string) error {
	given := newLayout(names, nil)
	if d.layout != nil {
		if !d.layout.agrees(given) {
			return fmt.Errorf("--columns contradicts the header on line %d: leave the flag out", d.headerLine)
		}
		if merit(d.layout) >= merit(given) && d.layout.width == given.width && d.layout.known >= given.known {
			return nil // The header says as much as the names do, and has units too.
		}
		given.vendor = d.layout.vendor
	}

	// A process's name may hold the separator, so such rows can be wider than their columns.
	separator, width := commonWidth(head, given.width)
	if width != given.width && !given.has(processName) {
		return fmt.Errorf("--columns names %d columns, and the log's rows have %d: "+
			"name each, with any word for one to leave out", given.width, width)
	}

	d.separator = separator
	d.layout = given
	return nil
}

// commonWidth returns the first separator that cuts at least a tenth of the lines into want cells.
// If none does, it returns the most common separator and number of cells instead.
func commonWidth(head []sheet.Line, want int) (separator rune, width int) {
	separator = ','
	width = 1
	mostLines := 0

	for _, candidate := range sheet.Separators + " " {
		// Spaces also stand within cells, so they count only in a log that has no other separator.
		if candidate == ' ' && mostLines*10 >= len(head) {
			break
		}

		linesByWidth := map[int]int{}
		for _, l := range head {
			cells := sheet.Split(l.Text, candidate)
			// Empty cells at the end count only as far as they are wanted.
			lineWidth := max(len(sheet.WithoutEmptyTail(cells)), min(len(cells), want))
			linesByWidth[lineWidth]++
		}
		if linesByWidth[want]*10 >= len(head) {
			return candidate, want
		}

		for lineWidth, lines := range linesByWidth {
			if lineWidth > 1 && lines > mostLines {
				separator = candidate
				width = lineWidth
				mostLines = lines
			}
		}
	}
	return separator, width
}

// learnSpelling notes the first decimal mark and date order that a row proves, and what it says of its time.
func (d *dialect) learnSpelling(cells []string) {
	stamp := d.layout.stamp(cells)
	if d.order == "" {
		d.order = sheet.OrderShown(stamp)
	}
	switch {
	case d.timing == timestamps:
	case sheet.IsClock(stamp):
		d.timing = timesOfDay
	case sheet.IsTimestamp(stamp) && len(sheet.WithoutEmptyTail(cells)) > 1:
		d.timing = timestamps
	}

	// In a row with too many cells, the columns may have shifted.
	if len(sheet.WithoutEmptyTail(cells)) > d.layout.width {
		return
	}
	for f, col := range d.layout.columns {
		if d.decimal == 0 && col != nil && col.position < len(cells) && quantities[f] != nil {
			digits, _ := sheet.SplitNumber(cells[col.position])
			d.decimal = sheet.DecimalShown(digits)
		}
	}
}
