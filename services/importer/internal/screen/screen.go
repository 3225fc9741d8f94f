package screen

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
)

// These bound the screen. What is drawn beyond them is lost.
const (
	maxRows    = 500
	maxColumns = 1000
)

// position counts from 0.
type position struct {
	row    int
	column int
}

// screen is a terminal's text and its cursor.
type screen struct {
	position
	saved position
	// lines holds each row as far as it has been written.
	lines [maxRows][]rune
	// top and bottom are the first and the last row that scroll.
	top    int
	bottom int

	// written is where the latest character went, and lastChar is that character.
	written  position
	lastChar rune
	// drawing is set from a frame's first character until its end.
	drawing bool
	frames  *bytes.Buffer
}

func (s *screen) moveTo(row, column int) {
	s.row = min(max(row, 0), maxRows-1)
	s.column = min(max(column, 0), maxColumns)
}

// isParked reports whether the cursor waits on the last row, where watch leaves it between frames.
func (s *screen) isParked() bool { return s.row >= s.bottom }

func (s *screen) write(char rune) {
	if s.column == maxColumns {
		return
	}

	s.edit(s.column + 1)[s.column] = char
	s.written = s.position
	s.lastChar = char
	s.drawing = true
	s.column++
}

// edit returns the cursor's line to be changed, filled with spaces to at least the length. A change that does not come
// after the latest character belongs to the next frame.
func (s *screen) edit(length int) []rune {
	if s.row < s.written.row || s.row == s.written.row && s.column <= s.written.column {
		s.endFrame()
	}

	for len(s.lines[s.row]) < length {
		s.lines[s.row] = append(s.lines[s.row], ' ')
	}
	return s.lines[s.row]
}

// blank erases the cursor's line from one column up to another.
func (s *screen) blank(from, to int) {
	line := s.edit(0)
	for i := from; i < min(to, len(line)); i++ {
		line[i] = ' '
	}
}

// These are the parameters of the sequences that erase. Any other stands for everything.
const (
	afterCursor  = 0
	beforeCursor = 1
)

func (s *screen) eraseLine(part int) {
	switch part {
	case afterCursor:
		s.blank(s.column, maxColumns)
	case beforeCursor:
		s.blank(0, s.column+1)
	default:
		s.blank(0, maxColumns)
	}
}

func (s *screen) eraseScreen(part int) {
	s.endFrame()
	s.eraseLine(part)
	if part != beforeCursor {
		clear(s.lines[s.row+1:])
	}
	if part != afterCursor {
		clear(s.lines[:s.row])
	}
}

func (s *screen) insertChars(count int) {
	line := slices.Insert(s.edit(s.column), s.column, slices.Repeat([]rune{' '}, count)...)
	s.lines[s.row] = line[:min(len(line), maxColumns)]
}

func (s *screen) deleteChars(count int) {
	line := s.edit(s.column)
	s.lines[s.row] = slices.Delete(line, s.column, min(s.column+count, len(line)))
}

// setRegion takes the rows that scroll, counted from 1.
func (s *screen) setRegion(top, bottom int) {
	if bottom == 0 {
		bottom = maxRows
	}
	s.bottom = min(bottom, maxRows) - 1
	s.top = min(max(top-1, 0), s.bottom)
	s.position = position{}
}

// lineFeed also returns to the first column, as a terminal's driver makes it do.
func (s *screen) lineFeed() {
	if s.row == s.bottom {
		s.scroll(s.top, 1)
		s.column = 0
		return
	}
	s.moveTo(s.row+1, 0)
}

func (s *screen) reverseLineFeed() {
	if s.row == s.top {
		s.scroll(s.top, -1)
		return
	}
	s.moveTo(s.row-1, s.column)
}

// scroll moves the lines from a row to the bottom up by count, or down if that is negative.
func (s *screen) scroll(from, count int) {
	s.endFrame()
	if from > s.bottom {
		return
	}

	region := s.lines[from : s.bottom+1]
	if count > 0 {
		kept := copy(region, region[min(count, len(region)):])
		clear(region[kept:])
		return
	}
	gap := min(-count, len(region))
	copy(region[gap:], region)
	clear(region[:gap])
}

// endFrame yields the screen's text, if anything has been written since the last time.
func (s *screen) endFrame() {
	if !s.drawing {
		return
	}
	s.drawing = false

	// watch breaks lines at the terminal's width. A box's border that ends with no corner shows where.
	width := 0
	for row := 0; row < maxRows; row++ {
		text := strings.TrimRight(string(s.lines[row]), " ")
		if strings.HasPrefix(text, "+-") && strings.HasSuffix(text, "-") {
			width = len(text)
		}
		if width > 0 && strings.IndexAny(text, "+|") == 0 && row+1 < maxRows {
			row++
			text = fmt.Sprintf("%-*s%s", width, text, strings.TrimRight(string(s.lines[row]), " "))
		}

		if text != "" {
			s.frames.WriteString(text + "\n")
		}
	}
}
