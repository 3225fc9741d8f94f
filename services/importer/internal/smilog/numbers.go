package smilog

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// ambiguity is a value that can be read in two ways. It stops the read, where
// any other error in a row only skips that row.
type ambiguity struct{ error }

func ambiguous(format string, args ...any) error { return ambiguity{fmt.Errorf(format, args...)} }

func isAmbiguous(err error) bool { return errors.As(err, &ambiguity{}) }

// quantity is a kind of reading: its units, and the range that a GPU can report.
type quantity struct {
	units    map[string]float64 // factor to the stored unit; "" is nvidia-smi's own
	min, max float64
}

var (
	percent = quantity{units: map[string]float64{"": 1, "%": 1}, max: 100}
	watts   = quantity{units: map[string]float64{"": 1, "w": 1, "mw": 1e-3, "kw": 1e3}, max: 100_000}
	celsius = quantity{units: map[string]float64{"": 1, "c": 1, "°c": 1, "℃": 1}, min: -60, max: 199}
	clock   = quantity{units: map[string]float64{"": 1, "mhz": 1, "ghz": 1e3}, max: 99_999}
	count   = quantity{units: map[string]float64{"": 1}, max: 1<<32 - 1}
	ordinal = quantity{units: map[string]float64{"": 1}, max: MaxGPUs - 1}
	size    = quantity{max: 1 << 44, units: map[string]float64{
		"": 1 << 20, "b": 1, "kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30, "mb": 1e6, "gb": 1e9,
	}}
)

var quantities = [fieldCount]*quantity{
	index: &ordinal, processID: &count, utilization: &percent, copyUtilization: &percent,
	memoryUsed: &size, memoryFree: &size, memoryReserved: &size, memoryTotal: &size, processMemory: &size,
	power: &watts, powerAverage: &watts, powerInstant: &watts,
	temperature: &celsius, smClock: &clock, memoryClock: &clock,
}

// isNull reports whether a cell is one of the ways to say that there is no value.
func isNull(cell string) bool {
	if startsWithDigit(cell) {
		return false
	}
	if strings.HasPrefix(cell, "[") && strings.HasSuffix(cell, "]") {
		return true
	}
	switch strings.ToLower(cell) {
	case "", "-", "n/a", "na", "#n/a", "nan", "null", "none", "not supported", "err!", "unknown error":
		return true
	}
	return false
}

// parse reads a cell such as "433,78 W". A unit in the cell beats the header's.
func (q *quantity) parse(cell, headerUnit string, decimal byte) (float64, error) {
	digits, unit := splitNumber(cell)
	if unit == "" {
		unit = headerUnit
	}
	factor, ok := q.units[unit]
	if !ok || digits == "" {
		return 0, fmt.Errorf("%s is not a number in a known unit", quote(cell))
	}
	value, err := parseDecimal(digits, decimal)
	if err != nil {
		return 0, err
	}
	if value *= factor; value < q.min || value > q.max {
		return 0, fmt.Errorf("%s is out of range", quote(cell))
	}
	return value, nil
}

func splitNumber(cell string) (digits, unit string) {
	end := strings.IndexFunc(cell, func(r rune) bool { return !strings.ContainsRune("0123456789.,+-' ", r) })
	if end < 0 {
		return cell, ""
	}
	return strings.TrimSpace(cell[:end]), strings.ToLower(cell[end:])
}

// parseDecimal reads digits with a decimal mark and thousands separators.
// decimal is the log's mark, or 0 where nothing has shown it.
func parseDecimal(digits string, decimal byte) (float64, error) {
	if shown := decimalShown(digits); shown != 0 {
		decimal = shown
	} else if decimal == 0 && strings.ContainsAny(digits, ".,") {
		return 0, ambiguous("%s may hold a decimal mark or a thousands separator: say which with --decimal point or --decimal comma", quote(digits))
	}
	whole, fraction, hasFraction := strings.Cut(digits, string(rune(decimal)))
	whole, ok := ungroup(whole)
	if hasFraction {
		whole += "." + fraction
	}
	value, err := strconv.ParseFloat(whole, 64)
	if err != nil || !ok {
		return 0, fmt.Errorf("%s is not a number", quote(digits))
	}
	return value, nil
}

// ungroup removes thousands separators, which must stand before groups of three.
func ungroup(whole string) (string, bool) {
	if !strings.ContainsAny(whole, ".,' ") {
		return whole, true
	}
	groups := strings.FieldsFunc(whole, func(r rune) bool { return strings.ContainsRune(".,' ", r) })
	for i, group := range groups {
		if i > 0 && len(group) != 3 {
			return "", false
		}
	}
	return strings.Join(groups, ""), true
}

// decimalShown returns the decimal mark that a number proves, or 0: 1.234 proves none.
func decimalShown(digits string) byte {
	first, last := strings.IndexAny(digits, ".,"), strings.LastIndexAny(digits, ".,")
	switch {
	case last < 0:
		return 0
	case first != last && digits[first] == digits[last]:
		return '.' + ',' - digits[last]
	case first != last, len(digits)-last != 4, first > 3, first == 0, digits[0] == '0':
		return digits[last]
	}
	return 0
}

// quote shows a piece of the log in a message, shortened and with no control characters.
func quote(text string) string {
	if runes := []rune(text); len(runes) > 48 {
		text = string(runes[:48]) + "…"
	}
	return strconv.Quote(text)
}
