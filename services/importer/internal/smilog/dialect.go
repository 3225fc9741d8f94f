package smilog

import (
	"errors"
	"fmt"

	"github.com/gpuyard/gpuyard/internal/sheet"
)

// dialect is how one log is written.
type dialect struct {
	separator rune
	layout    *layout
	// headerLine is the first header's line, or 0 if there is none.
	headerLine int
	// decimal is the decimal mark, or 0 if nothing has shown it.
	decimal byte
	// order is the order of dates, or "" if nothing has shown it.
	order sheet.DateOrder
}

// learnDialect works out the dialect from the head of a log.
func learnDialect(head []sheet.Line, options Options) (dialect, error) {
	d := findHeader(head)
	if len(options.Columns) > 0 {
		if err := d.useColumns(head, options.Columns); err != nil {
			return d, err
		}
	}
	if d.layout == nil {
		return d, fmt.Errorf("found no header of nvidia-smi --format=csv, and line %d reads %s: "+
			"name the columns, as in --columns timestamp,index,utilization.gpu,memory.used",
			head[0].Number, sheet.Quote(head[0].Text))
	}
	if err := d.layout.check(); err != nil {
		return d, err
	}

	d.decimal = options.Decimal
	d.order = options.DateOrder
	for _, l := range head {
		d.learnSpelling(sheet.Split(l.Text, d.separator))
	}
	if d.decimal == 0 && d.separator == ',' {
		d.decimal = '.'
	}
	return d, nil
}

// findHeader returns the first usable header, split by the separator that shows the most known columns.
// If none is usable, it returns the last line that looks like one, so that the error can say what that lacks.
func findHeader(head []sheet.Line) dialect {
	var best dialect
	for _, l := range head {
		for _, separator := range sheet.Separators {
			header := parseHeader(sheet.Split(l.Text, separator))
			if header == nil {
				continue
			}
			if !best.hasUsableLayout() || header.known > best.layout.known {
				best = dialect{separator: separator, layout: header, headerLine: l.Number}
			}
		}

		if best.hasUsableLayout() {
			break
		}
	}
	return best
}

func (d *dialect) hasUsableLayout() bool { return d.layout != nil && d.layout.check() == nil }

// parseHeader returns the layout that cells name, or nil if they are no header.
func parseHeader(cells []string) *layout {
	// A shell loop that puts the time before every line puts it before the header too.
	if len(cells) > 1 && sheet.IsTimestamp(cells[0]) {
		header := newLayout(append([]string{"timestamp"}, cells[1:]...))
		if header.hasReading() && !startsWithDigit(cells[1]) {
			return header
		}
		return nil
	}

	header := newLayout(cells)
	if header.isHeader() && !startsWithDigit(cells[0]) {
		return header
	}
	return nil
}

// useColumns puts the given names in place of a header, and checks them against the log.
func (d *dialect) useColumns(head []sheet.Line, names []string) error {
	given := newLayout(names)
	if d.layout != nil && !d.layout.agrees(given) {
		return fmt.Errorf("--columns contradicts the header on line %d: leave the flag out", d.headerLine)
	}
	if d.hasUsableLayout() && d.layout.width == given.width && d.layout.known >= given.known {
		return nil // The header says as much as the names do, and has units too.
	}
	if !given.has(timestamp) {
		return errors.New("--columns names no timestamp, and a sample needs one: log with --query-gpu=timestamp,…")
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

	for _, candidate := range sheet.Separators {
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

// learnSpelling notes the first decimal mark and date order that a row proves.
func (d *dialect) learnSpelling(cells []string) {
	for f, col := range d.layout.columns {
		if col == nil || col.position >= len(cells) {
			continue
		}
		cell := cells[col.position]

		// In a row with too many cells, the columns may have shifted.
		if quantities[f] != nil && d.decimal == 0 && len(sheet.WithoutEmptyTail(cells)) <= d.layout.width {
			digits, _ := sheet.SplitNumber(cell)
			d.decimal = sheet.DecimalShown(digits)
		}

		if field(f) == timestamp && d.order == "" {
			d.order = sheet.OrderShown(cell)
		}
	}
}
