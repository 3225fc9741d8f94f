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
	maxLine       = 64 << 10
	maxTitleLines = 20
)

// table reads named columns of CSV as people save it: in any order, under a title, and split by commas,
// semicolons, tabs or bars.
type table struct {
	lines   *bufio.Scanner
	line    int
	comma   rune
	width   int
	names   []string
	columns []int
	cells   []string
}

func openTable(r io.Reader, names ...string) (*table, error) {
	t := &table{lines: bufio.NewScanner(textfile.NewReader(r)), names: names, cells: make([]string, len(names))}
	t.lines.Buffer(nil, maxLine)
	t.lines.Split(splitLines)
	for ; t.line < maxTitleLines && t.lines.Scan(); t.line++ {
		if t.isHeader(t.lines.Text()) {
			t.line++
			return t, nil
		}
	}
	if err := t.lines.Err(); err != nil && !errors.Is(err, bufio.ErrTooLong) {
		return nil, err
	}
	return nil, fmt.Errorf("found no header: begin the file with the line %s", strings.Join(names, ","))
}

// splitLines ends a line at LF, CRLF or CR.
func splitLines(data []byte, atEOF bool) (int, []byte, error) {
	if i := bytes.IndexAny(data, "\r\n"); i >= 0 && data[i] == '\r' && i+1 < len(data) && data[i+1] != '\n' {
		return i + 1, data[:i], nil
	}
	return bufio.ScanLines(data, atEOF)
}

func (t *table) isHeader(line string) bool {
	for _, t.comma = range ",;\t|" {
		cells, _ := t.split(line)
		t.width, t.columns = len(cells), t.columns[:0]
		for _, name := range t.names {
			t.columns = append(t.columns, slices.IndexFunc(cells, func(cell string) bool { return sameName(cell, name) }))
		}
		if !slices.Contains(t.columns, -1) {
			return true
		}
	}
	return false
}

func sameName(a, b string) bool {
	letters := func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			return unicode.ToLower(r)
		}
		return -1
	}
	return strings.Map(letters, a) == strings.Map(letters, b)
}

func (t *table) split(line string) ([]string, error) {
	if !strings.Contains(line, `"`) {
		return strings.Split(line, string(t.comma)), nil
	}
	r := csv.NewReader(strings.NewReader(line))
	r.Comma, r.TrimLeadingSpace = t.comma, t.comma != '\t'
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
		if strings.Trim(line, " \t,;|\"\x1a") == "" || strings.HasPrefix(line, "#") && !strings.ContainsRune(line, t.comma) {
			continue
		}
		if err := t.pick(line); err != nil {
			return nil, err
		}
		if last := len(t.names) - 1; len(t.cells[last]) < len(t.names[last]) || !sameName(t.cells[last], t.names[last]) { // else a repeated header
			return t.cells, nil
		}
	}
	t.line++
	if errors.Is(t.lines.Err(), bufio.ErrTooLong) {
		return nil, fmt.Errorf("the line is longer than %d bytes: is this a trace?", maxLine)
	} else if t.lines.Err() != nil {
		return nil, t.lines.Err()
	}
	return nil, io.EOF
}

func (t *table) pick(line string) error {
	cells, err := t.split(line)
	if err != nil {
		return err
	}
	if len(cells) <= slices.Max(t.columns) || len(cells) > t.width && strings.TrimSpace(strings.Join(cells[t.width:], "")) != "" {
		return fmt.Errorf("it has %d values, and the header has %d: correct or remove the line", len(cells), t.width)
	}
	for i, column := range t.columns {
		t.cells[i] = strings.TrimSpace(cells[column])
	}
	return nil
}

// grouped matches a number whose one comma or point could as well set off thousands.
var grouped = regexp.MustCompile(`^[1-9]\d{0,2}[,.]\d{3}$`)

// number reads a cell that may end in its unit, and may have a decimal comma where that is unambiguous.
func (t *table) number(name, cell, unit string, most float64) (float64, error) {
	text := strings.TrimSpace(strings.TrimSuffix(cell, unit))
	if strings.Count(text, ",") == 1 && !grouped.MatchString(text) {
		text = strings.Replace(text, ",", ".", 1)
	}
	if t.comma == ';' && most > maxPercent && grouped.MatchString(text) { // where semicolons are usual, so are such points
		return 0, fmt.Errorf("%s is %q, which can be read two ways: save the file with commas between values, and no thousands separator", name, cell)
	}
	if v, err := strconv.ParseFloat(text, 64); err == nil && v >= 0 && v <= most {
		return v, nil
	}
	return 0, fmt.Errorf("%s is %.40q: give a number from 0 to %s, with no thousands separator", name, cell, label(most))
}
