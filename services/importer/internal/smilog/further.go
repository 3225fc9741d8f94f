package smilog

import (
	"slices"
	"strings"

	"github.com/gpuyard/gpuyard/internal/readings"
	"github.com/gpuyard/gpuyard/libs/events"
)

// furtherField is a column that gives one of a device's further readings. Such a column decides nothing: a cell that
// cannot be read is unknown, and the rest of its row counts.
type furtherField struct {
	reading *readings.Reading
	// quantity reads a number. Where it is nil, the value is the cell's place among the words.
	quantity *quantity
	words    []string
}

var (
	// plain leaves the range to the table of readings.
	plain    = quantity{units: map[string]float64{"": 1, "%": 1}, max: 1 << 53}
	duration = quantity{units: map[string]float64{"": 1e-6, "us": 1e-6}, max: 1 << 32}

	noOrYes = []string{"no", "yes"}
)

// furtherFields maps a column's name, reduced as for fieldNames, to its reading.
var furtherFields = map[string]furtherField{
	"fanspeed":             {reading: readings.FanSpeed, quantity: &plain},
	"temperaturememory":    {reading: readings.MemoryTemperature, quantity: &celsius},
	"utilizationencoder":   {reading: readings.Encoder, quantity: &percent},
	"utilizationdecoder":   {reading: readings.Decoder, quantity: &percent},
	"memoryreserved":       {reading: readings.MemoryReserved, quantity: &size},
	"pcielinkwidthcurrent": {reading: readings.PCIeWidth, quantity: &plain},

	"eccerrorscorrectedvolatiletotal":   {reading: readings.CorrectableECC, quantity: &plain},
	"eccerrorsuncorrectedvolatiletotal": {reading: readings.UncorrectableECC, quantity: &plain},
	"remappedrowscorrectable":           {reading: readings.CorrectableRemaps, quantity: &plain},
	"remappedrowsuncorrectable":         {reading: readings.UncorrectableRemaps, quantity: &plain},
	"remappedrowspending":               {reading: readings.RemapPending, words: noOrYes},
	"remappedrowsfailure":               {reading: readings.RemapFailed, words: noOrYes},

	"clockseventreasonscountersswpowercap":           {reading: readings.PowerCapTime, quantity: &duration},
	"clockseventreasonscountersswthermalslowdown":    {reading: readings.SoftwareThermalTime, quantity: &duration},
	"clockseventreasonscountershwthermalslowdown":    {reading: readings.HardwareThermalTime, quantity: &duration},
	"clockseventreasonscountershwpowerbrakeslowdown": {reading: readings.PowerBrakeTime, quantity: &duration},

	"pstate": {
		reading: readings.PerformanceState,
		words:   strings.Fields("p0 p1 p2 p3 p4 p5 p6 p7 p8 p9 p10 p11 p12 p13 p14 p15"),
	},
	"computemode": {
		reading: readings.ComputeMode,
		words:   []string{"default", "exclusive_thread", "prohibited", "exclusive_process"},
	},
}

// furtherColumn is a further reading's place in a row.
type furtherColumn struct {
	column
	furtherField
}

// addFurther notes a column if it gives a further reading that no earlier column gives.
func (l *layout) addFurther(key string, col column) {
	f, known := furtherFields[key]
	repeated := slices.ContainsFunc(l.further, func(other furtherColumn) bool { return other.reading == f.reading })
	if known && !repeated {
		l.further = append(l.further, furtherColumn{column: col, furtherField: f})
	}
}

// ignoredNames names the columns that give nothing.
func (l *layout) ignoredNames() []string {
	return slices.DeleteFunc(slices.Clone(l.unknown), func(name string) bool {
		return !l.has(processID) && slices.ContainsFunc(l.further, func(f furtherColumn) bool { return f.name == name })
	})
}

// dropCutFurther forgets the further reading in the final cell of a line with no line end, if digits may be missing.
func (l *layout) dropCutFurther(row *Row, cell string) {
	if strings.TrimRight(cell, "0123456789.,") == cell {
		return
	}

	for _, f := range l.further {
		if f.position == l.width-1 {
			delete(row.Readings, f.reading.Key)
		}
	}
}

// furtherReadings returns those that the line has, or nil.
func (c *cellReader) furtherReadings() (found events.Readings) {
	for _, f := range c.further {
		value, ok := f.parse(c.cells[f.position], c.decimal)
		if !ok || !f.reading.Allows(value) {
			continue
		}

		if found == nil {
			found = events.Readings{}
		}
		found[f.reading.Key] = &value
	}
	return found
}

func (f furtherColumn) parse(cell string, decimal byte) (value float64, ok bool) {
	if isNull(cell) {
		return 0, false
	}
	if f.quantity == nil {
		place := slices.Index(f.words, strings.ToLower(cell))
		return float64(place), place >= 0
	}

	value, err := f.quantity.parse(cell, f.unit, decimal)
	return value, err == nil
}
