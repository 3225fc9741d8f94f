// Package render prints rows as a table, JSON lines or CSV.
//
// Names that users chose stay harmless in each format: a terminal gets no control characters, and a spreadsheet gets
// no formula. An unknown value is a dash in a table, null in JSON and an empty field in CSV.
package render

import (
	"encoding/json"
	"math"
	"strconv"
	"strings"
	"time"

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
	// Value is the exact value, which JSON and CSV print.
	Value string
	// Shown, if set, is what a table prints in place of Value.
	Shown string
}

// Text is a string.
func Text(s string) Cell { return Cell{Kind: KindText, Value: s} }

// TextOrUnknown is a string that is unknown if it is empty.
func TextOrUnknown(s string) Cell {
	if s == "" {
		return Cell{}
	}
	return Text(s)
}

// Int is a whole number.
func Int(n int64) Cell { return Cell{Kind: KindNumber, Value: strconv.FormatInt(n, 10)} }

// Float is a number, shown to two decimals, or to three digits if it is under 1. NaN and infinity are unknown.
func Float(f float64) Cell {
	if math.IsNaN(f) || math.IsInf(f, 0) {
		return Cell{}
	}

	rounded := math.Round(f*100) / 100
	if math.Abs(f) < 1 {
		rounded, _ = strconv.ParseFloat(strconv.FormatFloat(f, 'e', 2, 64), 64)
	}
	return Cell{
		Kind:  KindNumber,
		Value: strconv.FormatFloat(f, 'f', -1, 64),
		Shown: strconv.FormatFloat(rounded, 'f', -1, 64),
	}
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
	encoded, _ := json.Marshal(items) // Strings always encode.
	return Cell{Kind: KindJSON, Value: string(encoded), Shown: strings.Join(items, ", ")}
}

// Maybe is cell(*value), or unknown for nil.
func Maybe[T any](value *T, cell func(T) Cell) Cell {
	if value == nil {
		return Cell{}
	}
	return cell(*value)
}

// Showing returns the cell with the text that a table prints for it.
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
