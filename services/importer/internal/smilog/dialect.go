package smilog

import (
	"errors"
	"fmt"
	"strings"
	"time"
)

// dialect is how one log is written.
type dialect struct {
	separator rune
	layout    *layout
	// headerLine is the first header's line, or 0 if there is none.
	headerLine int
	decimal    byte
	order      DateOrder
}

// learnDialect works out the dialect from the head of a log.
func learnDialect(head []line, o Options) (dialect, error) {
	d := findHeader(head)
	if len(o.Columns) > 0 {
		if err := d.useColumns(head, o.Columns); err != nil {
			return d, err
		}
	}
	if d.layout == nil {
		return d, fmt.Errorf("found no header of nvidia-smi --format=csv, and line %d reads %s: name the columns, as in --columns timestamp,index,utilization.gpu,memory.used",
			head[0].number, quote(head[0].text))
	}
	if err := d.layout.check(); err != nil {
		return d, err
	}
	d.decimal, d.order = o.Decimal, o.DateOrder
	for _, l := range head {
		d.learnSpelling(splitCells(l.text, d.separator))
	}
	if d.decimal == 0 && d.separator == ',' {
		d.decimal = '.'
	}
	return d, nil
}

const separators = ",;\t|"

// findHeader returns the first header, split by the separator that shows the most known columns.
func findHeader(head []line) dialect {
	var d dialect
	for _, l := range head {
		for _, separator := range separators {
			if h := parseHeader(splitCells(l.text, separator)); h != nil && (d.layout == nil || d.layout.check() != nil || d.headerLine == l.number && h.known > d.layout.known) {
				d = dialect{separator: separator, layout: h, headerLine: l.number}
			}
		}
		if d.layout != nil && d.layout.check() == nil {
			break
		}
	}
	return d
}

// parseHeader returns the layout that cells name, or nil if they are no header.
func parseHeader(cells []string) *layout {
	// A shell loop that puts the time before every line puts it before the header too.
	if len(cells) > 1 && isTimestamp(cells[0]) {
		if l := newLayout(append([]string{"timestamp"}, cells[1:]...)); l.hasReading() && !startsWithDigit(cells[1]) {
			return l
		}
		return nil
	}
	if l := newLayout(cells); l.isHeader() && !startsWithDigit(cells[0]) {
		return l
	}
	return nil
}

func isTimestamp(cell string) bool {
	_, err := (&timeReader{zone: time.UTC}).read(cell)
	return err == nil || isAmbiguous(err)
}

// useColumns puts the given names in place of a header, and checks them against the log.
func (d *dialect) useColumns(head []line, names []string) error {
	given := newLayout(names)
	if d.layout != nil && !d.layout.agrees(given) {
		return fmt.Errorf("--columns contradicts the header on line %d: leave the flag out", d.headerLine)
	}
	if d.layout != nil && d.layout.width == given.width && d.layout.known >= given.known && d.layout.check() == nil {
		return nil // the header says as much, and has units
	}
	if !given.has(timestamp) {
		return errors.New("--columns names no timestamp, and a sample needs one: log with --query-gpu=timestamp,…")
	}
	separator, width := commonWidth(head, given.width)
	if width != given.width && !given.has(processName) {
		return fmt.Errorf("--columns names %d columns, and the log's rows have %d: name each, with any word for one to leave out", given.width, width)
	}
	d.separator, d.layout = separator, given
	return nil
}

// commonWidth returns the separator that cuts the most lines into want cells.
// If none does, it returns the usual number of cells instead.
func commonWidth(head []line, want int) (separator rune, width int) {
	separator, width = ',', 1
	most := 0
	for _, candidate := range separators {
		lines := map[int]int{}
		for _, l := range head {
			cells := splitCells(l.text, candidate)
			lines[max(len(withoutEmptyTail(cells)), min(len(cells), want))]++
		}
		if lines[want]*10 >= len(head) {
			return candidate, want
		}
		for cells, n := range lines {
			if cells > 1 && n > most {
				separator, width, most = candidate, cells, n
			}
		}
	}
	return separator, width
}

// learnSpelling notes the first decimal mark and date order that a row proves.
func (d *dialect) learnSpelling(cells []string) {
	for f, c := range d.layout.columns {
		if c == nil || c.position >= len(cells) {
			continue
		}
		if quantities[f] != nil && d.decimal == 0 && len(withoutEmptyTail(cells)) <= d.layout.width {
			digits, _ := splitNumber(cells[c.position])
			d.decimal = decimalShown(digits)
		}
		if field(f) == timestamp && d.order == "" {
			if m := dateAndClock.FindStringSubmatch(cells[c.position]); m != nil {
				d.order = orderShown(strings.TrimSpace(m[1]))
			}
		}
	}
}
