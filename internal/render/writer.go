package render

import (
	"bufio"
	"encoding/csv"
	"encoding/json"
	"io"
	"strings"
	"unicode"

	"golang.org/x/text/width"
)

// Format is a way to print rows.
type Format uint8

// The formats.
const (
	FormatTable Format = iota
	FormatJSON         // one object a line
	FormatCSV
)

// Table is rows under snake_case column names.
type Table struct {
	Columns []string
	Rows    [][]Cell
}

// Add appends a row.
func (t *Table) Add(row ...Cell) { t.Rows = append(t.Rows, row) }

// Write prints the table.
func (t Table) Write(w io.Writer, format Format) error {
	writer := NewWriter(w, format, t.Columns)
	for _, row := range t.Rows {
		if err := writer.Row(row...); err != nil {
			return err
		}
	}
	return writer.Flush()
}

// pageRows is how many rows a table holds back to align its columns.
const pageRows = 2000

// Writer prints any number of rows in bounded memory.
type Writer struct {
	out     *bufio.Writer
	csv     *csv.Writer
	format  Format
	columns []string
	page    [][]Cell
	widths  []int
	numeric []bool
}

// NewWriter begins the output. Call Flush after the last row, or whenever the rows so far should show.
func NewWriter(w io.Writer, format Format, columns []string) *Writer {
	writer := &Writer{out: bufio.NewWriter(w), format: format, columns: columns, widths: make([]int, len(columns)), numeric: make([]bool, len(columns))}
	writer.csv = csv.NewWriter(writer.out)
	if format != FormatJSON {
		header := make([]Cell, len(columns))
		for i, name := range columns {
			header[i] = Text(name).Showing(strings.ToUpper(name))
		}
		_ = writer.Row(header...) // a failed write is kept, and comes out of Flush
	}
	return writer
}

// Row prints one cell for each column.
func (w *Writer) Row(cells ...Cell) error {
	switch w.format {
	case FormatJSON:
		return w.object(cells)
	case FormatCSV:
		fields := make([]string, len(cells))
		for i, c := range cells {
			fields[i] = csvField(c)
		}
		return w.csv.Write(fields)
	default:
		if w.page = append(w.page, cells); len(w.page) >= pageRows {
			return w.Flush()
		}
		return nil
	}
}

func (w *Writer) object(cells []Cell) error {
	line := []byte{'{'}
	for i, c := range cells {
		if i > 0 {
			line = append(line, ',')
		}
		line = append(appendQuoted(line, w.columns[i]), ':')
		switch c.Kind {
		case KindNull:
			line = append(line, "null"...)
		case KindText:
			line = appendQuoted(line, c.Value)
		default:
			line = append(line, c.Value...)
		}
	}
	_, err := w.out.Write(append(line, '}', '\n'))
	return err
}

func appendQuoted(b []byte, text string) []byte {
	quoted, _ := json.Marshal(text) // a string always encodes
	return append(b, quoted...)
}

// csvField puts an apostrophe before text that a spreadsheet would run as a formula.
func csvField(c Cell) string {
	if start := strings.TrimLeft(c.Value, " "); c.Kind == KindText && start != "" && strings.ContainsRune("=+-@\t\r\n", rune(start[0])) {
		return "'" + c.Value
	}
	return c.Value
}

// Flush prints what is held back.
func (w *Writer) Flush() error {
	w.csv.Flush()
	for _, row := range w.page {
		for i, c := range row {
			w.widths[i] = max(w.widths[i], Width(Safe(c.String())))
			w.numeric[i] = w.numeric[i] || c.Kind == KindNumber
		}
	}
	for _, row := range w.page {
		_, _ = w.out.WriteString(w.aligned(row)) // a failed write is kept
	}
	w.page = w.page[:0]
	return w.out.Flush()
}

func (w *Writer) aligned(row []Cell) string {
	fields := make([]string, len(row))
	for i, c := range row {
		text := Safe(c.String())
		padding := strings.Repeat(" ", w.widths[i]-Width(text))
		if fields[i] = text + padding; w.numeric[i] {
			fields[i] = padding + text
		}
	}
	return strings.TrimRight(strings.Join(fields, "  "), " ") + "\n"
}

// Width is how many columns of a terminal the text takes.
func Width(text string) (columns int) {
	for _, r := range text {
		switch kind := width.LookupRune(r).Kind(); {
		case kind == width.EastAsianWide || kind == width.EastAsianFullwidth:
			columns += 2
		case !unicode.Is(unicode.Mn, r):
			columns++
		}
	}
	return columns
}
