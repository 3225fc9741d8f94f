package smilog

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/gpuyard/gpuyard/internal/sheet"
)

// unixSecondsDigits is the length of a Unix time in seconds, which is the shortest that a shell loop writes.
const unixSecondsDigits = 10

var (
	// errNoRow marks a header or a title, which is neither read nor skipped.
	errNoRow    = errors.New("not a row")
	errCutShort = errors.New("may be cut short: import the file again once it has one")
	// errLineCutShort marks a last line that is still being written.
	errLineCutShort = fmt.Errorf("the last line has no line end and %w", errCutShort)
)

var (
	// embeddedDate matches the start of another row within a line, as two writers to one file leave it.
	embeddedDate = regexp.MustCompile(`\d{4}/\d\d/\d\d \d\d:`)
	// decoration matches rules, the commands that a script echoes, dmon's line of units, and the tools' words for an
	// empty list.
	decoration = regexp.MustCompile(`^[-=*]{3,}|^[A-Z]:\\.*>|(nvidia|amd)-smi |\bIdx\b|No running processes`)
)

// parser is the form of every log that has one row a line. It follows the header when a restart changes it.
type parser struct {
	dialect
	clock *clock
	// fixedLayout is set if the user has named the columns, so that no later header replaces them.
	fixedLayout bool
	// started is set by the first row. A line that fails before it may be a title.
	started bool
	// previousStamp is the previous row's timestamp as it was written.
	previousStamp string
	// previousLine is the previous row as it was written.
	previousLine string
	// recentEnds holds the ends of the latest rows, by line number.
	recentEnds [32]rowEnd
}

// openRows returns the form of a log of the tool, or errOtherForm if its head has none of the tool's headers.
func openRows(t *tool, head []sheet.Line, options Options, c *clock) (form, error) {
	d := findHeader(head, t)
	if d.layout == nil {
		return nil, errOtherForm
	}
	return newParser(d, head, options, c)
}

func newParser(d dialect, head []sheet.Line, options Options, c *clock) (form, error) {
	if err := d.learn(head, options); err != nil {
		return nil, err
	}

	c.Order = d.order
	if d.timing != timestamps {
		c.survey(head)
	}
	return &parser{dialect: d, clock: c, fixedLayout: len(options.Columns) > 0}, nil
}

func (p *parser) read(l sheet.Line, emit func(entry) error) error {
	row, err := p.parse(l)
	if errors.Is(err, errNoRow) {
		return nil
	}

	row.Line = l.Number
	if p.timing == noTimes && !sheet.IsAmbiguous(err) {
		err = p.clock.stamp(&row, err)
	}
	return emit(entry{Row: row, err: err})
}

func (p *parser) flush(func(entry) error) error { return nil }

func (p *parser) ignored() []string { return p.layout.ignoredNames() }

// parse reads one line. With an error, the row holds what could be read.
func (p *parser) parse(l sheet.Line) (Row, error) {
	cells := sheet.Split(l.Text, p.separator)
	row, err := p.parseCells(cells, l)
	mayBeDate := p.timing != timestamps && (err != nil || len(sheet.WithoutEmptyTail(cells)) == 1)
	if err == nil && !mayBeDate {
		p.started = true
		return row, nil
	}

	// The line may be no row, but it need not be a damaged one.
	header := p.tool.parseHeader(cells)
	if err != nil && (header != nil || l.Number == p.headerLine) {
		return row, p.followHeader(header, l)
	}
	if mayBeDate && findDate(l) != "" {
		return row, cmp.Or(p.clock.noteDate(l), errNoRow)
	}
	if err != nil && p.isDecoration(l, cells) {
		return row, errNoRow
	}

	if err != nil && l.Unended && !sheet.IsAmbiguous(err) && (p.started || len(cells) < p.layout.width) {
		err = errLineCutShort
	}
	p.started = p.started || err == nil
	return row, err
}

// followHeader takes the layout of a header that comes after the first. It returns errNoRow unless that is unusable.
func (p *parser) followHeader(header *layout, l sheet.Line) error {
	if p.fixedLayout || l.Unended || l.Number <= p.headerLine {
		return errNoRow
	}
	if err := p.check(header); err != nil {
		return sheet.Ambiguous("the header changes, and %w", err)
	}
	if header.has(timestamp) != p.layout.has(timestamp) {
		return sheet.Ambiguous("the header changes, and only one of the two has a timestamp: import each part on its own")
	}
	p.layout = header
	return errNoRow
}

// isDecoration recognises titles above the table, and the lines that stand between its rows.
func (p *parser) isDecoration(l sheet.Line, cells []string) bool {
	if sheet.IsComment(l.Text) || decoration.MatchString(l.Text) {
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

	var at time.Time
	stamp := p.layout.stamp(cells)
	if p.timing != noTimes {
		at, err = p.clock.Read(stamp)
		if err != nil {
			return Row{}, err
		}
	}

	reader := cellReader{layout: p.layout, cells: cells, decimal: p.decimal}
	row, err := reader.row()
	row.Time = at
	row.lacksSeconds = p.clock.LackedSeconds

	lastCell := cells[len(cells)-1]
	if l.Unended && err == nil && !p.isComplete(lastCell, &row, l) {
		return row, errLineCutShort
	}
	if l.Unended && err == nil {
		p.layout.dropCutFurther(&row, lastCell)
	}

	p.previousStamp = stamp
	p.previousLine = l.Text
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
		if p.separator == ' ' {
			command = strings.Join(cells[from:to], " ")
		}
		if !embeddedDate.MatchString(command) {
			return slices.Concat(cells[:from], []string{command}, cells[to:])[:width], nil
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
	if len(cells) != p.layout.width-1 || p.timing != timestamps || p.layout.columns[timestamp].position != 0 {
		return false
	}
	if !sheet.IsNumericTime(p.previousStamp) || len(cells[0]) >= unixSecondsDigits {
		return false
	}

	// A single cell that begins like the previous time may be the next time, cut short.
	return len(cells) > 1 || !strings.HasPrefix(p.previousStamp, cells[0])
}
