package replay

import (
	"bufio"
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/gpuyard/gpuyard/internal/textfile"
)

const (
	maxLineBytes  = 64 << 10
	maxTitleLines = 20 // the header must be among this many first lines

	separators = ",;\t|"
	// blankRowChars are all that an empty row can hold. Some programs end a file with 0x1A.
	blankRowChars = " \t,;|\"\x1a"
)

// table reads named columns of CSV as people save it: in any order, under a title, and split by commas,
// semicolons, tabs or bars.
type table struct {
	lines     *bufio.Scanner
	line      int // the number of the line that was read last, from 1
	separator rune
	width     int // how many cells the header has

	names   []string // of the wanted columns
	columns []int    // where each of them is in a line
	cells   []string // their values in the latest row
}

// openTable reads up to the first line that names all the columns.
func openTable(r io.Reader, names ...string) (*table, error) {
	t := &table{
		lines: bufio.NewScanner(textfile.NewReader(r)),
		names: names,
		cells: make([]string, len(names)),
	}
	t.lines.Buffer(nil, maxLineBytes)
	t.lines.Split(splitLines)

	for t.line < maxTitleLines && t.lines.Scan() {
		t.line++
		if t.tryHeader(t.lines.Text()) {
			return t, nil
		}
	}

	if err := t.lines.Err(); err != nil && !errors.Is(err, bufio.ErrTooLong) {
		return nil, err
	}
	return nil, fmt.Errorf("found no header: begin the file with the line %s", strings.Join(names, ","))
}

// splitLines ends a line at LF, CRLF or CR. bufio.ScanLines knows only the first two.
func splitLines(data []byte, atEOF bool) (int, []byte, error) {
	i := bytes.IndexAny(data, "\r\n")
	loneCR := i >= 0 && data[i] == '\r' && i+1 < len(data) && data[i+1] != '\n'
	if loneCR {
		return i + 1, data[:i], nil
	}
	return bufio.ScanLines(data, atEOF)
}

// tryHeader reports whether a line is the header. If so, the table has its separator, width and columns from it.
func (t *table) tryHeader(line string) bool {
	for _, separator := range separators {
		t.separator = separator
		cells, _ := t.split(line) // A line that cannot be split has no cells, and so is no header.

		t.width = len(cells)
		t.columns = t.columns[:0]
		for _, name := range t.names {
			column := slices.IndexFunc(cells, func(cell string) bool { return sameName(cell, name) })
			t.columns = append(t.columns, column)
		}
		if !slices.Contains(t.columns, -1) {
			return true
		}
	}
	return false
}

// sameName compares only letters and digits, in any case, so that "Memory (MiB)" is memory_mib.
func sameName(a, b string) bool {
	fold := func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			return unicode.ToLower(r)
		}
		return -1
	}
	return strings.Map(fold, a) == strings.Map(fold, b)
}

// split cuts a line into cells. Only a line with quotes needs the slower CSV reader.
func (t *table) split(line string) ([]string, error) {
	if !strings.Contains(line, `"`) {
		return strings.Split(line, string(t.separator)), nil
	}

	r := csv.NewReader(strings.NewReader(line))
	r.Comma = t.separator
	r.TrimLeadingSpace = t.separator != '\t' // It would trim the tabs between empty cells.
	cells, err := r.Read()
	if err != nil {
		return nil, errors.New("a quote is out of place: put the whole value in quotes, on one line")
	}
	return cells, nil
}

// next returns the next row's cells in the order of the names, or io.EOF. They are valid until the next call.
func (t *table) next() ([]string, error) {
	for t.lines.Scan() {
		t.line++
		line := t.lines.Text()
		blank := strings.Trim(line, blankRowChars) == ""
		comment := strings.HasPrefix(line, "#") && !strings.ContainsRune(line, t.separator)
		if blank || comment {
			continue
		}

		if err := t.readCells(line); err != nil {
			return nil, err
		}
		if !t.repeatsHeader() {
			return t.cells, nil
		}
	}

	t.line++ // An error is about the line that could not be read.
	err := t.lines.Err()
	switch {
	case errors.Is(err, bufio.ErrTooLong):
		return nil, fmt.Errorf("the line is longer than %d bytes: is this a trace?", maxLineBytes)
	case err != nil:
		return nil, err
	}
	return nil, io.EOF
}

// readCells fills t.cells from a line. Cells beyond the header's must be empty.
func (t *table) readCells(line string) error {
	cells, err := t.split(line)
	if err != nil {
		return err
	}

	tooFew := len(cells) <= slices.Max(t.columns)
	tooMany := len(cells) > t.width && strings.TrimSpace(strings.Join(cells[t.width:], "")) != ""
	if tooFew || tooMany {
		return fmt.Errorf("it has %d values, and the header has %d: correct or remove the line", len(cells), t.width)
	}

	for i, column := range t.columns {
		t.cells[i] = strings.TrimSpace(cells[column])
	}
	return nil
}

// repeatsHeader reports whether the latest row is the header again, as where two files were joined.
// It judges by the last column, whose length alone rules out nearly every row.
func (t *table) repeatsHeader() bool {
	last := len(t.names) - 1
	return len(t.cells[last]) >= len(t.names[last]) && sameName(t.cells[last], t.names[last])
}

// maybeThousands matches a number whose one comma or point could as well set off thousands.
var maybeThousands = regexp.MustCompile(`^[1-9]\d{0,2}[,.]\d{3}$`)

// number reads a cell that may end in its unit, and may have a decimal comma where that is unambiguous.
func (t *table) number(name, cell, unit string, limit float64) (float64, error) {
	text := strings.TrimSpace(strings.TrimSuffix(cell, unit))
	if strings.Count(text, ",") == 1 && !maybeThousands.MatchString(text) {
		text = strings.Replace(text, ",", ".", 1)
	}

	// Locales that separate values by semicolons also set off thousands with a point. A percentage is rarely so large.
	if t.separator == ';' && limit > maxPercent && maybeThousands.MatchString(text) {
		return 0, fmt.Errorf(
			"%s is %q, which can be read two ways: save the file with commas between values, and no thousands separator",
			name, cell)
	}

	if value, err := strconv.ParseFloat(text, 64); err == nil && value >= 0 && value <= limit {
		return value, nil
	}
	return 0, fmt.Errorf("%s is %.40q: give a number from 0 to %s, with no thousands separator",
		name, cell, formatNumber(limit))
}
