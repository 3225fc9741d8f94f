package smilog

import (
	"fmt"
	"strconv"
	"strings"
)

// thousandsSeparators are the characters that may stand between groups of three digits.
const thousandsSeparators = ".,' "

// quantity is a kind of reading: its units, and the range that a GPU can report.
type quantity struct {
	// units maps each unit to the factor that gives the stored one. A number with no unit is in nvidia-smi's own.
	units map[string]float64
	min   float64
	max   float64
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

// quantities gives the quantity of each numeric field, and nil for the others.
var quantities = [fieldCount]*quantity{
	index:           &ordinal,
	processID:       &count,
	utilization:     &percent,
	copyUtilization: &percent,
	memoryUsed:      &size,
	memoryFree:      &size,
	memoryReserved:  &size,
	memoryTotal:     &size,
	processMemory:   &size,
	power:           &watts,
	powerAverage:    &watts,
	powerInstant:    &watts,
	temperature:     &celsius,
	smClock:         &clock,
	memoryClock:     &clock,
}

// isNull reports whether a cell is one of the ways to say that there is no value.
func isNull(cell string) bool {
	if startsWithDigit(cell) {
		return false
	}
	// nvidia-smi puts its reasons in brackets, as in [N/A] and [Not Supported].
	if strings.HasPrefix(cell, "[") && strings.HasSuffix(cell, "]") {
		return true
	}

	switch strings.ToLower(cell) {
	case "", "-", "n/a", "na", "#n/a", "nan", "null", "none", "not supported", "err!", "unknown error":
		return true
	}
	return false
}

// parse reads a cell such as "433,78 W". A unit in the cell overrides the header's.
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
	value *= factor
	if value < q.min || value > q.max {
		return 0, fmt.Errorf("%s is out of range", quote(cell))
	}
	return value, nil
}

// splitNumber splits a cell into its number and its unit, which it returns in lower case.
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
		return 0, ambiguous("%s may hold a decimal mark or a thousands separator: "+
			"say which with --decimal point or --decimal comma", quote(digits))
	}

	whole, fraction, hasFraction := strings.Cut(digits, string(rune(decimal)))
	plain, wellGrouped := ungroup(whole)
	if hasFraction {
		plain += "." + fraction
	}

	value, err := strconv.ParseFloat(plain, 64)
	if err != nil || !wellGrouped {
		return 0, fmt.Errorf("%s is not a number", quote(digits))
	}
	return value, nil
}

// ungroup removes thousands separators, which must stand before groups of three.
func ungroup(whole string) (string, bool) {
	if !strings.ContainsAny(whole, thousandsSeparators) {
		return whole, true
	}

	groups := strings.FieldsFunc(whole, func(r rune) bool { return strings.ContainsRune(thousandsSeparators, r) })
	for i, group := range groups {
		if i > 0 && len(group) != 3 {
			return "", false
		}
	}
	return strings.Join(groups, ""), true
}

// decimalShown returns the decimal mark that a number proves, or 0 if it proves none, as 1.234 does not.
func decimalShown(digits string) byte {
	first := strings.IndexAny(digits, ".,")
	last := strings.LastIndexAny(digits, ".,")
	if last < 0 {
		return 0
	}
	mark := digits[last]

	// Of several marks, the last is the decimal one, unless it repeats the first: then they separate thousands.
	if first != last {
		if digits[first] == mark {
			return otherMark(mark)
		}
		return mark
	}

	// A single mark may separate thousands only between one to three digits, with no leading 0, and exactly three.
	digitsAfter := len(digits) - last - 1
	if first >= 1 && first <= 3 && digits[0] != '0' && digitsAfter == 3 {
		return 0
	}
	return mark
}

func otherMark(mark byte) byte {
	if mark == '.' {
		return ','
	}
	return '.'
}
