package smilog

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/gpuyard/gpuyard/internal/sheet"
)

// unixSecondsDigits is the length of a Unix time in seconds, which is the shortest that a shell loop writes.
const unixSecondsDigits = 10

var (
	// errNoRow marks a header or a title, which is neither read nor skipped.
	errNoRow    = errors.New("not a row")
	errCutShort = errors.New("the last line has no line end and may be cut short: import the file again once it has one")
)

// embeddedDate matches the start of another row within a line, as two writers to one file leave it.
var embeddedDate = regexp.MustCompile(`\d{4}/\d\d/\d\d \d\d:`)

// parser turns lines into rows, and follows the header when a restart changes it.
type parser struct {
	dialect
	times sheet.TimeReader
	// fixedLayout is set if the user has named the columns, so that no later header replaces them.
	fixedLayout bool
	// started is set by the first row. A line that fails before it may be a title.
	started bool
	// previousStamp is the previous row's timestamp as it was written.
	previousStamp string
	// recentEnds holds the ends of the latest rows, by line number.
	recentEnds [32]rowEnd
}

// parse reads one line. With an error, the row holds the line's number, and its time if that could be read.
func (p *parser) parse(l sheet.Line) (Row, error) {
	cells := sheet.Split(l.Text, p.separator)
	row, err := p.parseCells(cells, l)
	row.Line = l.Number
	if err == nil {
		p.started = true
		return row, nil
	}

	// The line is no row, but it need not be a damaged one.
	header := parseHeader(cells)
	if header != nil || l.Number == p.headerLine {
		return row, p.followHeader(header, l)
	}
	if p.isDecoration(l, cells) {
		return row, errNoRow
	}

	if l.Unended && !sheet.IsAmbiguous(err) && (p.started || len(cells) < p.layout.width) {
		err = errCutShort
	}
	return row, err
}

// followHeader takes the layout of a header that comes after the first. It returns errNoRow unless that is unusable.
func (p *parser) followHeader(header *layout, l sheet.Line) error {
	if p.fixedLayout || l.Unended || l.Number <= p.headerLine {
		return errNoRow
	}
	if err := header.check(); err != nil {
		return sheet.Ambiguous("the header changes, and %w", err)
	}
	p.layout = header
	return errNoRow
}

// isDecoration recognises titles above the table, comments, and nvidia-smi's words for an empty list.
func (p *parser) isDecoration(l sheet.Line, cells []string) bool {
	isComment := strings.HasPrefix(l.Text, "#") || strings.HasPrefix(l.Text, "```")
	if isComment || strings.Contains(l.Text, "No running processes found") {
		return true
	}

	beforeTable := !p.started && (p.headerLine == 0 || l.Number < p.headerLine)
	return beforeTable && !slices.ContainsFunc(cells, startsWithDigit)
}

// parseCells reads a line's cells as a row.
func (p *parser) parseCells(cells []string, l sheet.Line) (Row, error) {
	cells, err := p.alignCells(cells)
	if err != nil {
		return Row{}, err
	}
	stamp := cells[p.layout.columns[timestamp].position]
	at, err := p.times.Read(stamp)
	if err != nil {
		return Row{}, err
	}

	reader := cellReader{layout: p.layout, cells: cells, decimal: p.decimal}
	row, err := reader.row()
	row.Time = at
	row.lacksSeconds = p.times.LackedSeconds

	lastCell := cells[len(cells)-1]
	if l.Unended && err == nil && !p.isComplete(lastCell, &row, l) {
		return row, errCutShort
	}
	if l.Unended && err == nil {
		p.layout.dropCutFurther(&row, lastCell)
	}

	p.previousStamp = stamp
	p.recentEnds[l.Number%len(p.recentEnds)] = rowEnd{gpu: row.Identifier(), cell: lastCell}
	return row, err
}

// alignCells returns exactly one cell for each column.
func (p *parser) alignCells(cells []string) ([]string, error) {
	width := p.layout.width
	extra := len(sheet.WithoutEmptyTail(cells)) - width

	switch {
	case len(cells) >= width && extra <= 0:
		return cells[:width], nil

	case p.lacksShellStamp(cells):
		return append([]string{p.previousStamp}, cells...), nil

	case extra > 0 && p.layout.has(processName):
		// nvidia-smi does not quote a command that holds commas.
		from := p.layout.columns[processName].position
		to := from + extra + 1
		command := strings.Join(cells[from:to], ",")
		if !embeddedDate.MatchString(command) {
			return slices.Replace(cells, from, to, command)[:width], nil
		}
	}

	if len(cells) == 1 {
		return nil, fmt.Errorf("%s is not a row", sheet.Quote(cells[0]))
	}
	return nil, fmt.Errorf("the row has %d columns, not %d", len(cells), width)
}

// lacksShellStamp recognises the later lines of a tick from `echo "$(date +%s), $(nvidia-smi …)"`, which puts the time
// before the first GPU's line only.
func (p *parser) lacksShellStamp(cells []string) bool {
	if len(cells) != p.layout.width-1 || p.layout.columns[timestamp].position != 0 {
		return false
	}
	if !sheet.IsNumericTime(p.previousStamp) || len(cells[0]) >= unixSecondsDigits {
		return false
	}

	// A single cell that begins like the previous time may be the next time, cut short.
	return len(cells) > 1 || !strings.HasPrefix(p.previousStamp, cells[0])
}
