package sheet

import (
	"bufio"
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"
)

// maxLineBytes bounds a line. A row with every column that nvidia-smi knows takes about 8 KiB.
const maxLineBytes = 1 << 20

const (
	// Separators are the characters that may stand between cells, in the order in which to try them.
	Separators = ",;\t|"
	// blanks are all that an empty row holds. Some programs end a file with 0x1A.
	blanks = Separators + " \"\x1a"
)

// Line is one line of a file that holds more than separators and spaces.
type Line struct {
	// Number counts from 1.
	Number int
	Text   string
	// Unended marks a last line with no line end, which may have been cut short.
	Unended bool
}

// LineReader yields a file's lines, whichever of LF, CRLF and CR ends them.
type LineReader struct {
	scanner *bufio.Scanner
	number  int
	// unended is set by a last line with no line end.
	unended bool
	// Exhausted is set once Next has returned io.EOF.
	Exhausted bool
}

// NewLineReader reads UTF-8 text.
func NewLineReader(r io.Reader) *LineReader {
	l := &LineReader{scanner: bufio.NewScanner(r)}
	l.scanner.Buffer(make([]byte, 64<<10), maxLineBytes)
	l.scanner.Split(l.split)
	return l
}

// split is a bufio.SplitFunc for the three kinds of line end.
func (l *LineReader) split(data []byte, atEOF bool) (int, []byte, error) {
	// A crash leaves runs of NUL of any length where the file system lost writes.
	zeros := len(data) - len(bytes.TrimLeft(data, "\x00"))
	if zeros > 0 && !atEOF {
		return zeros, nil, nil
	}

	end := bytes.IndexAny(data, "\r\n")
	switch {
	case end < 0 && atEOF && len(data) > 0:
		l.unended = true
		return len(data), data, nil
	case end < 0, data[end] == '\r' && end+1 == len(data) && !atEOF:
		// More data is needed. A CR at the very end may be the first half of a CRLF.
		return 0, nil, nil
	case bytes.HasPrefix(data[end:], []byte("\r\n")):
		return end + 2, data[:end], nil
	}
	return end + 1, data[:end], nil
}

// Next returns the next line with content, or io.EOF.
func (l *LineReader) Next() (Line, error) {
	for l.scanner.Scan() {
		l.number++
		text := clean(l.scanner.Text())
		if strings.Trim(text, blanks) != "" {
			return Line{Number: l.number, Text: text, Unended: l.unended}, nil
		}
	}

	err := l.scanner.Err()
	if errors.Is(err, bufio.ErrTooLong) {
		return Line{}, fmt.Errorf("line %d is longer than 1 MiB: check that this is the right file", l.number+1)
	}
	if err != nil {
		return Line{}, err
	}
	l.Exhausted = true
	return Line{}, io.EOF
}

var (
	// colourCodes matches a terminal's escape sequences.
	colourCodes = regexp.MustCompile("\x1b\\[[0-9;?]*[A-Za-z]")
	// invisibles drops NULs, byte order marks and zero-width spaces, and makes no-break spaces ordinary.
	invisibles = strings.NewReplacer("\x00", "", "\ufeff", "", "\u200b", "", "\u00a0", " ", "\u202f", " ")
)

// clean removes what terminals, web pages and concatenated files leave in a line.
func clean(text string) string {
	const escape = 0x1b
	if !strings.ContainsFunc(text, func(r rune) bool { return r > '~' || r == 0 || r == escape }) {
		return text
	}

	text = colourCodes.ReplaceAllString(strings.ToValidUTF8(text, "\ufffd"), "")
	return norm.NFC.String(invisibles.Replace(text))
}

// Split splits a line and trims each cell. Quoting never spans lines, so
// that one stray quote costs one row and not the rest of the file. The separator ' ' stands for any run of spaces.
func Split(text string, separator rune) []string {
	if separator == ' ' {
		return strings.Fields(strings.Trim(text, blanks))
	}

	cells := strings.Split(text, string(separator))
	if strings.Contains(text, `"`) {
		cells = splitQuoted(text, separator, cells)
	}
	for i, cell := range cells {
		cells[i] = strings.TrimSpace(cell)
	}
	return cells
}

// splitQuoted splits a line that holds quotes. It returns the fallback for one that is not CSV.
func splitQuoted(text string, separator rune, fallback []string) []string {
	reader := csv.NewReader(strings.NewReader(text))
	reader.Comma = separator
	reader.LazyQuotes = true
	reader.TrimLeadingSpace = separator != '\t'

	cells, err := reader.Read()
	if err != nil {
		return fallback
	}

	// A spreadsheet that did not split the file keeps each line whole in its first column.
	if len(WithoutEmptyTail(cells)) == 1 && strings.ContainsRune(cells[0], separator) {
		return strings.Split(cells[0], string(separator))
	}
	return cells
}

// WithoutEmptyTail drops the empty cells at the end of a row, which spreadsheets add.
func WithoutEmptyTail(cells []string) []string {
	for len(cells) > 0 && cells[len(cells)-1] == "" {
		cells = cells[:len(cells)-1]
	}
	return cells
}

// spreadsheetError matches a cell such as #N/A, #DIV/0! or ####.
var spreadsheetError = regexp.MustCompile(`^#(N/A|[A-Z/0]+[!?]|#{3,}[,;\t])`)

// IsComment reports whether a line is a comment, or the fence around a block of Markdown.
func IsComment(text string) bool {
	if strings.HasPrefix(text, "#") {
		return !spreadsheetError.MatchString(text)
	}
	return strings.HasPrefix(text, "//") || strings.HasPrefix(text, "```")
}

// ReduceName leaves the letters and digits of a column's name, in lower case, so that its spellings compare equal.
func ReduceName(name string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			return unicode.ToLower(r)
		}
		return -1
	}, name)
}
