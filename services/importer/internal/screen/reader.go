// Package screen turns what a full-screen program such as watch sent to its terminal into the text of each frame that
// it drew. It knows the sequences that ncurses uses on xterm, screen, tmux and Linux's console.
//
// Nothing in the stream marks a frame. But ncurses first scrolls and clears, and then writes from the top left to the
// bottom right, so a frame has ended when the program does either out of that order.
package screen

import (
	"bufio"
	"bytes"
	"io"
	"strconv"
	"strings"
)

const (
	escape = 0x1b
	// maxSequenceBytes bounds the parameters of one control sequence.
	maxSequenceBytes = 64
	tabWidth         = 8
)

// reader interprets the stream as far as it must to yield the next frame.
type reader struct {
	in     *bufio.Reader
	screen screen
	frames bytes.Buffer
	err    error
}

// NewReader returns the frames of a terminal's UTF-8 stream, one after another, as lines of text.
func NewReader(in *bufio.Reader) io.Reader {
	r := &reader{in: in}
	r.screen = screen{frames: &r.frames, bottom: maxRows - 1}
	return r
}

func (r *reader) Read(p []byte) (int, error) {
	for r.frames.Len() == 0 && r.err == nil {
		r.err = r.interpretNext()

		// A stream that ends within a frame would give its new time to old values.
		if r.err != nil && r.screen.isParked() {
			r.screen.endFrame()
		}
	}

	if r.frames.Len() == 0 {
		return 0, r.err
	}
	return r.frames.Read(p)
}

// interpretNext applies one character or one sequence.
func (r *reader) interpretNext() error {
	char, _, err := r.in.ReadRune()
	if err != nil {
		return err
	}

	s := &r.screen
	switch {
	case char == escape:
		return r.interpretEscape()
	case char == '\r':
		s.moveTo(s.row, 0)
	case char == '\n':
		s.lineFeed()
	case char == '\b':
		s.moveTo(s.row, s.column-1)
	case char == '\t':
		s.moveTo(s.row, s.column/tabWidth*tabWidth+tabWidth)
	case char >= ' ':
		s.write(char)
	}
	return nil
}

func (r *reader) interpretEscape() error {
	kind, err := r.in.ReadByte()
	if err != nil {
		return err
	}

	s := &r.screen
	switch kind {
	case '[':
		return r.interpretSequence()
	case ']':
		_, _, err = r.readUntil(func(b byte) bool { return b == '\a' || b == '\\' }) // This sets the window's title.
	case '(', ')':
		_, err = r.in.ReadByte() // This chooses a character set.
	case '7':
		s.saved = s.position
	case '8':
		s.position = s.saved
	case 'M':
		s.reverseLineFeed()
	}
	return err
}

// readUntil returns the first byte for which isLast holds, and the start of what came before it.
func (r *reader) readUntil(isLast func(byte) bool) (before string, last byte, err error) {
	var kept []byte
	for {
		last, err = r.in.ReadByte()
		if err != nil || isLast(last) {
			return string(kept), last, err
		}
		if len(kept) < maxSequenceBytes {
			kept = append(kept, last)
		}
	}
}

// interpretSequence applies a control sequence. Those for colours and modes change no text.
func (r *reader) interpretSequence() error {
	parameters, command, err := r.readUntil(func(b byte) bool { return b >= '@' })
	if err != nil {
		return err
	}

	firstText, secondText, _ := strings.Cut(parameters, ";")
	first := parameter(firstText)
	second := parameter(secondText)
	count := max(first, 1)

	s := &r.screen
	switch command {
	case 'H', 'f':
		s.moveTo(first-1, second-1)
	case 'd':
		s.moveTo(first-1, s.column)
	case 'G', '`':
		s.moveTo(s.row, first-1)
	case 'A':
		s.moveTo(s.row-count, s.column)
	case 'B':
		s.moveTo(s.row+count, s.column)
	case 'C':
		s.moveTo(s.row, s.column+count)
	case 'D':
		s.moveTo(s.row, s.column-count)

	case 'b':
		for range count {
			s.write(s.lastChar)
		}
	case 'X':
		s.blank(s.column, s.column+count)
	case 'K':
		s.eraseLine(first)
	case 'J':
		s.eraseScreen(first)
	case '@':
		s.insertChars(count)
	case 'P':
		s.deleteChars(count)

	case 'r':
		s.setRegion(first, second)
	case 'S':
		s.scroll(s.top, count)
	case 'T':
		s.scroll(s.top, -count)
	case 'M':
		s.scroll(s.row, count)
	case 'L':
		s.scroll(s.row, -count)
	}
	return nil
}

// parameter returns 0 for one that is left out.
func parameter(text string) int {
	n, _ := strconv.Atoi(text)
	return min(max(n, 0), maxColumns)
}
