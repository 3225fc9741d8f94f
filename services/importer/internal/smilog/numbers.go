package smilog

import (
	"fmt"
	"strings"

	"github.com/gpuyard/gpuyard/internal/sheet"
)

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
	hertz   = quantity{units: map[string]float64{"": 1, "mhz": 1, "ghz": 1e3}, max: 99_999}
	count   = quantity{units: map[string]float64{"": 1}, max: 1<<32 - 1}
	ordinal = quantity{units: map[string]float64{"": 1}, max: MaxGPUs - 1}
	size    = quantity{max: 1 << 44, units: map[string]float64{
		"": 1 << 20, "b": 1, "kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30, "mb": 1e6, "gb": 1e9,
	}}
)

// quantities gives the quantity of each numeric field, and nil for the others.
var quantities = [fieldCount]*quantity{
	index:              &ordinal,
	processID:          &count,
	utilization:        &percent,
	copyUtilization:    &percent,
	memoryUsed:         &size,
	memoryFree:         &size,
	memoryReserved:     &size,
	memoryTotal:        &size,
	processMemory:      &size,
	power:              &watts,
	powerAverage:       &watts,
	powerInstant:       &watts,
	temperature:        &celsius,
	hotspot:            &celsius,
	processUtilization: &percent,
	smClock:            &hertz,
	memoryClock:        &hertz,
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
	case "", "-", "n/a", "na", "#n/a", "nan", "null", "none", "not supported", "err!", "unknown error",
		"insufficient permissions":
		return true
	}
	return false
}

// parse reads a cell such as "433,78 W". A unit in the cell overrides the header's.
func (q *quantity) parse(cell, headerUnit string, decimal byte) (float64, error) {
	digits, unit := sheet.SplitNumber(cell)
	if unit == "" {
		unit = headerUnit
	}
	factor, ok := q.units[unit]
	if !ok || digits == "" {
		return 0, fmt.Errorf("%s is not a number in a known unit", sheet.Quote(cell))
	}

	value, err := sheet.ParseDecimal(digits, decimal)
	if err != nil {
		return 0, err
	}
	value *= factor
	if value < q.min || value > q.max {
		return 0, fmt.Errorf("%s is out of range", sheet.Quote(cell))
	}
	return value, nil
}
