package sheet

import (
	"errors"
	"fmt"
	"strconv"
)

// maxQuotedRunes is how much of a file a message shows.
const maxQuotedRunes = 48

// TimestampAdvice is the next step for timestamps that a spreadsheet has shortened.
const TimestampAdvice = "use the original, or save the column as yyyy-mm-dd hh:mm:ss.000"

// ambiguityError reports a value that can be read in two ways. It stops the read, whereas any other error in a row
// only skips that row.
type ambiguityError struct{ error }

// Ambiguous returns an error for which IsAmbiguous holds.
func Ambiguous(format string, args ...any) error { return ambiguityError{fmt.Errorf(format, args...)} }

// IsAmbiguous reports whether an error needs the user to say what is meant.
func IsAmbiguous(err error) bool { return errors.As(err, &ambiguityError{}) }

// Quote shows a piece of a file in a message, shortened and with no control characters.
func Quote(text string) string {
	if runes := []rune(text); len(runes) > maxQuotedRunes {
		text = string(runes[:maxQuotedRunes]) + "…"
	}
	return strconv.Quote(text)
}
