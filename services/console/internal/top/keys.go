package top

import (
	"math"
	"regexp"
	"slices"
	"unicode"
)

const maxFilter = 200

// keyPattern matches one key: an escape sequence, or one character.
var keyPattern = regexp.MustCompile(`(?s)\x1b\[[0-9;]*[A-Za-z~]|\x1bO[A-Z]|.`)

// press acts on what was typed, and reports whether the user quit.
func (s *screen) press(typed string) (quit bool) {
	for _, key := range keyPattern.FindAllString(typed, -1) {
		switch {
		case key == "\x03" || key == "\x04" || key == "q" && !s.typing:
			return true
		case key == "\x1b":
			s.Filter, s.typing = "", false
		case s.typing:
			s.edit(key)
		default:
			s.command(key)
		}
	}
	return false
}

func (s *screen) edit(key string) {
	filter, runes := []rune(s.Filter), []rune(key)
	switch {
	case key == "\r" || key == "\n":
		s.typing = false
	case key == "\x7f" || key == "\b":
		s.Filter = string(filter[:max(0, len(filter)-1)])
	case len(runes) == 1 && unicode.IsPrint(runes[0]) && len(filter) < maxFilter:
		s.Filter += key
	}
	s.first = 0
}

// command may scroll past either end, which the next frame corrects.
func (s *screen) command(key string) {
	switch key {
	case "/":
		s.typing = true
	case "o":
		s.Owners, s.first = !s.Owners, 0
	case "s":
		s.Sort, s.first = Sorts[(slices.Index(Sorts, s.Sort)+1)%len(Sorts)], 0
	case "j", "\x1b[B", "\x1bOB":
		s.first++
	case "k", "\x1b[A", "\x1bOA":
		s.first--
	case " ", "\x1b[6~":
		s.first += s.room
	case "b", "\x1b[5~":
		s.first -= s.room
	case "g", "\x1b[H", "\x1bOH", "\x1b[1~":
		s.first = 0
	case "G", "\x1b[F", "\x1bOF", "\x1b[4~":
		s.first = math.MaxInt32
	}
}
