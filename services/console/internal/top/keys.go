package top

import (
	"math"
	"regexp"
	"slices"
	"unicode"
)

const maxFilterLength = 200

// What a terminal sends for a key. Terminals differ, so some keys have several forms.
const (
	keyCtrlC     = "\x03"
	keyCtrlD     = "\x04"
	keyEscape    = "\x1b"
	keyDelete    = "\x7f"
	keyBackspace = "\b"
	keyUp        = "\x1b[A"
	keyUpSS3     = "\x1bOA"
	keyDown      = "\x1b[B"
	keyDownSS3   = "\x1bOB"
	keyPageUp    = "\x1b[5~"
	keyPageDown  = "\x1b[6~"
	keyHome      = "\x1b[H"
	keyHomeSS3   = "\x1bOH"
	keyHomeVT    = "\x1b[1~"
	keyEnd       = "\x1b[F"
	keyEndSS3    = "\x1bOF"
	keyEndVT     = "\x1b[4~"
)

// keyPattern matches one key: an escape sequence, or one character.
var keyPattern = regexp.MustCompile(`(?s)\x1b\[[0-9;]*[A-Za-z~]|\x1bO[A-Z]|.`)

// press acts on what was typed, and reports whether the user quit.
func (s *screen) press(typed string) (quit bool) {
	for _, key := range keyPattern.FindAllString(typed, -1) {
		switch {
		case key == keyCtrlC || key == keyCtrlD || (key == "q" && !s.editingFilter):
			return true
		case key == keyEscape:
			s.Filter = ""
			s.editingFilter = false
		case s.editingFilter:
			s.editFilter(key)
		default:
			s.runCommand(key)
		}
	}
	return false
}

// editFilter applies a key to the filter, and scrolls to the first row.
func (s *screen) editFilter(key string) {
	filter := []rune(s.Filter)
	typed := []rune(key)

	switch {
	case key == "\r" || key == "\n":
		s.editingFilter = false
	case key == keyDelete || key == keyBackspace:
		s.Filter = string(filter[:max(0, len(filter)-1)])
	case len(typed) == 1 && unicode.IsPrint(typed[0]) && len(filter) < maxFilterLength:
		s.Filter += key
	}
	s.firstRow = 0
}

// runCommand acts on a key outside the filter. It may scroll past either end, which the next frame corrects.
func (s *screen) runCommand(key string) {
	switch key {
	case "/":
		s.editingFilter = true
	case "o":
		s.Owners = !s.Owners
		s.firstRow = 0
	case "s":
		next := (slices.Index(Sorts, s.Sort) + 1) % len(Sorts)
		s.Sort = Sorts[next]
		s.firstRow = 0

	case "j", keyDown, keyDownSS3:
		s.firstRow++
	case "k", keyUp, keyUpSS3:
		s.firstRow--
	case " ", keyPageDown:
		s.firstRow += s.pageRows
	case "b", keyPageUp:
		s.firstRow -= s.pageRows
	case "g", keyHome, keyHomeSS3, keyHomeVT:
		s.firstRow = 0
	case "G", keyEnd, keyEndSS3, keyEndVT:
		s.firstRow = math.MaxInt32
	}
}
