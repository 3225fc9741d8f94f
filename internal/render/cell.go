// Package render prints rows as a table, JSON lines or CSV. Text stays text in each: a terminal gets no control
// characters, and a spreadsheet no formula. Unknown is a dash, null or an empty field.
package render

import (
	"encoding/json"
	"math"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/gpuyard/gpuyard/internal/units"
)

// Kind says how a cell is encoded.
type Kind uint8

// The kinds of cell.
const (
	KindNull Kind = iota
	KindText
	KindNumber
	KindJSON // a boolean, list or object
)

// Cell is one value. The zero Cell is unknown.
type Cell struct {
	Kind Kind
	// Value is exact, for programs.
	Value string
	// Shown replaces it for people, where it is set.
	Shown string
}

// Text is a string.
func Text(s string) Cell { return Cell{Kind: KindText, Value: s} }

// Int is a whole number.
func Int(n int64) Cell { return Cell{Kind: KindNumber, Value: strconv.FormatInt(n, 10)} }

// Float is a number, shown to two decimals, or to three digits if it is under 1.
func Float(f float64) Cell {
	if math.IsNaN(f) || math.IsInf(f, 0) {
		return Cell{}
	}
	rounded := math.Round(f*100) / 100
	if math.Abs(f) < 1 {
		rounded, _ = strconv.ParseFloat(strconv.FormatFloat(f, 'e', 2, 64), 64)
	}
	return Cell{Kind: KindNumber, Value: strconv.FormatFloat(f, 'f', -1, 64), Shown: strconv.FormatFloat(rounded, 'f', -1, 64)}
}

// Bytes is a count of bytes, shown in a binary unit.
func Bytes(n int64) Cell { return Int(n).Showing(units.FormatSize(n)) }

// Span is a number of seconds, shown like 3h20m.
func Span(d time.Duration) Cell { return Float(d.Seconds()).Showing(units.FormatSpan(d)) }

// Bool is true or false.
func Bool(b bool) Cell { return Cell{Kind: KindJSON, Value: strconv.FormatBool(b)} }

// Time is RFC 3339 in UTC, shown in local time with its zone.
func Time(t time.Time) Cell {
	return Text(t.UTC().Format(time.RFC3339Nano)).Showing(t.Local().Format("2006-01-02 15:04:05 MST"))
}

// List is a list of strings. A nil one is unknown.
func List(items []string) Cell {
	if items == nil {
		return Cell{}
	}
	encoded, _ := json.Marshal(items) // strings always encode
	return Cell{Kind: KindJSON, Value: string(encoded), Shown: strings.Join(items, ", ")}
}

// Maybe is cell(*value), or unknown for nil.
func Maybe[T any](value *T, cell func(T) Cell) Cell {
	if value == nil {
		return Cell{}
	}
	return cell(*value)
}

// Showing sets what people see.
func (c Cell) Showing(shown string) Cell {
	c.Shown = shown
	return c
}

// String is what people see. Pass it through Safe for a terminal.
func (c Cell) String() string {
	switch {
	case c.Kind == KindNull:
		return "-"
	case c.Shown != "":
		return c.Shown
	}
	return c.Value
}

// Safe escapes whatever would act on a terminal, or reorder its text, instead of showing there.
func Safe(text string) string {
	var b strings.Builder
	for _, r := range text {
		if unicode.IsControl(r) || unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp) {
			quoted := strconv.QuoteRuneToASCII(r)
			b.WriteString(quoted[1 : len(quoted)-1])
		} else {
			b.WriteRune(r)
		}
	}
	return b.String()
}
