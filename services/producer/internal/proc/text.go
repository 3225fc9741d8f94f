package proc

import (
	"strings"
	"unicode"
)

// maxTextBytes bounds a name or an id that a process or a runtime chose.
const maxTextBytes = 253

// Text makes a name safe to publish: valid UTF-8 of bounded length, without control characters.
func Text(s string) string {
	short := s[:min(len(s), maxTextBytes)]
	valid := strings.ToValidUTF8(short, "?")
	return strings.Map(replaceControl, valid)
}

func replaceControl(r rune) rune {
	if unicode.IsControl(r) {
		return '?'
	}
	return r
}
