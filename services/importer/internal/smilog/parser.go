package smilog

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// parser turns lines into rows, and follows the header when a restart changes it.
type parser struct {
	dialect
	times timeReader
	// fixed keeps the layout that the caller named.
	fixed bool
	// started is set by the first row; what fails before it may be a title.
	started bool
	// stamp is the previous row's timestamp as written.
	stamp  string
	recent [32]ending
}

// ending is a row's final cell, kept to judge whether a last line is whole.
type ending struct{ gpu, cell string }

// errNoRow marks a header or a title, which is neither read nor skipped.
var errNoRow = errors.New("not a row")

var errCutShort = errors.New("the last line has no line end and may be cut short: import the file again once it has one")

// parse reads one line. With an error, the row holds the line's number, and its time if that could be read.
func (p *parser) parse(l line) (Row, error) {
	cells := splitCells(l.text, p.separator)
	row, err := p.parseCells(cells, l)
	row.Line = l.number
	if err == nil {
		p.started = true
		return row, nil
	}
	if header := parseHeader(cells); header != nil || l.number == p.headerLine {
		return row, p.adopt(header, l)
	}
	if p.isDecoration(l, cells) {
		return row, errNoRow
	}
	if l.unended && !isAmbiguous(err) && (p.started || len(cells) < p.layout.width) {
		err = errCutShort
	}
	return row, err
}

func (p *parser) adopt(header *layout, l line) error {
	if p.fixed || l.unended || l.number <= p.headerLine {
		return errNoRow
	}
	if err := header.check(); err != nil {
		return ambiguous("the header changes, and %w", err)
	}
	p.layout = header
	return errNoRow
}

// isDecoration recognises titles above the table, comments, and nvidia-smi's word for an empty list.
func (p *parser) isDecoration(l line, cells []string) bool {
	if strings.HasPrefix(l.text, "#") || strings.HasPrefix(l.text, "```") || strings.Contains(l.text, "No running processes found") {
		return true
	}
	beforeTable := !p.started && (p.headerLine == 0 || l.number < p.headerLine)
	return beforeTable && !slices.ContainsFunc(cells, startsWithDigit)
}

func (p *parser) parseCells(cells []string, l line) (Row, error) {
	cells, err := p.fit(cells)
	if err != nil {
		return Row{}, err
	}
	stamp := cells[p.layout.columns[timestamp].position]
	at, err := p.times.read(stamp)
	if err != nil {
		return Row{}, err
	}
	row, err := (&cellReader{layout: p.layout, cells: cells, decimal: p.decimal}).row()
	row.Time, row.wholeMinute = at, p.times.minutes
	last := cells[len(cells)-1]
	if l.unended && err == nil && !p.isWhole(last, &row, l) {
		return row, errCutShort
	}
	p.stamp = stamp
	p.recent[l.number%len(p.recent)] = ending{gpu: row.Identifier(), cell: last}
	return row, err
}

var embeddedDate = regexp.MustCompile(`\d{4}/\d\d/\d\d \d\d:`)

// fit returns exactly one cell for each column.
func (p *parser) fit(cells []string) ([]string, error) {
	width := p.layout.width
	extra := len(withoutEmptyTail(cells)) - width
	switch {
	case len(cells) >= width && extra <= 0:
		return cells[:width], nil
	case len(cells) == width-1 && p.layout.columns[timestamp].position == 0 && plainNumber.MatchString(p.stamp) && len(cells[0]) < 10:
		// echo "$(date +%s), $(nvidia-smi …)" stamps only the first GPU's line.
		if !strings.HasPrefix(p.stamp, cells[0]) || len(cells) > 1 {
			return append([]string{p.stamp}, cells...), nil
		}
	case extra > 0 && p.layout.has(processName):
		// nvidia-smi does not quote a command that holds commas.
		at := p.layout.columns[processName].position
		if command := strings.Join(cells[at:at+extra+1], ","); !embeddedDate.MatchString(command) {
			return slices.Replace(cells, at, at+extra+1, command)[:width], nil
		}
	}
	if len(cells) == 1 {
		return nil, fmt.Errorf("%s is not a row", quote(cells[0]))
	}
	return nil, fmt.Errorf("the row has %d columns, not %d", len(cells), width)
}

// isWhole reports whether the final cell of a line with no line end cannot be the start of a longer value.
func (p *parser) isWhole(cell string, row *Row, l line) bool {
	f, repeated := p.layout.lastField(), slices.Contains(p.recent[:], ending{gpu: row.Identifier(), cell: cell})
	switch {
	case f == ignored, strings.HasSuffix(strings.TrimSpace(l.text), string(p.separator)) && cell != "", strings.HasSuffix(cell, "]"):
		return true
	case strings.Count(l.text, `"`)%2 == 1, cell == "":
		return false
	case strings.HasSuffix(l.text, `"`), strings.EqualFold(cell, "n/a"):
		return true
	case f == timestamp:
		return len(cell) == len(p.stamp) || len(cell) == len(nativeLayout) && p.stamp == ""
	case quantities[f] != nil:
		return p.isWholeNumber(f, cell) || repeated && len(cell) >= 4 // a steady reading, and no chance prefix
	case f == reasons:
		return len(cell) == len("0x0000000000000000")
	case f > reasons && f <= reasonPowerBrake, f == busID:
		return true // no beginning of these is a valid value
	}
	return repeated || f == uuid && len(cell) == 40
}

func (p *parser) isWholeNumber(f field, cell string) bool {
	digits, unit := splitNumber(cell)
	if unit != "" {
		return true
	}
	if mark := strings.LastIndexAny(digits, ".,"); mark >= 0 || quantities[f] == &watts {
		return quantities[f] == &watts && mark == len(digits)-3 && mark > 0 // watts have two decimals
	}
	_, outOfRange := quantities[f].parse(digits+"0", p.layout.columns[f].unit, '.')
	return outOfRange != nil || digits == "0"
}
