package smilog

import (
	"errors"
	"fmt"
	"strconv"
)

// maxQuotedRunes is how much of the log a message shows.
const maxQuotedRunes = 48

// spreadsheetAdvice is the next step for timestamps that a spreadsheet has shortened.
const spreadsheetAdvice = "import the original, or save the column as yyyy-mm-dd hh:mm:ss.000"

// ambiguityError reports a value that can be read in two ways. It stops the read, whereas any other error in a row
// only skips that row.
type ambiguityError struct{ error }

func ambiguous(format string, args ...any) error { return ambiguityError{fmt.Errorf(format, args...)} }

func isAmbiguous(err error) bool { return errors.As(err, &ambiguityError{}) }

// quote shows a piece of the log in a message, shortened and with no control characters.
func quote(text string) string {
	if runes := []rune(text); len(runes) > maxQuotedRunes {
		text = string(runes[:maxQuotedRunes]) + "…"
	}
	return strconv.Quote(text)
}
