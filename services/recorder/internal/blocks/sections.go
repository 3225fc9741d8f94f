package blocks

import (
	"cmp"
	"time"

	"github.com/gpuyard/gpuyard/internal/readings"
	"github.com/gpuyard/gpuyard/libs/events"
)

// Section is one kind of sample. Its layouts are in the table NAME_layouts, and its part of a block is in the columns
// NAME_layout, NAME_bits and NAME_odd.
type Section struct {
	Name string
	// Span is how long a layout lasts. A longer one takes fewer layouts, and a shorter one narrower encodings and
	// fewer places for subjects that have gone. It divides Window.
	Span time.Duration
	// Fields are those of every subject. They are nil in Further, where each subject names its own.
	Fields []*Field
}

// Window is the time that is packed together. It divides a day.
const Window = 6 * time.Hour

// Table is a table of blocks.
type Table struct {
	Name     string
	Sections []*Section
}

// maxSections is the most that a table has.
const maxSections = 3

// The tables.
var (
	Samples = &Table{Name: "sample_blocks", Sections: []*Section{GPUs, Owners, Further}}
	Trends  = &Table{Name: "trend_blocks", Sections: []*Section{Series}}
)

// The sections.
var (
	// GPUs has a subject for each row of devices.
	GPUs = &Section{Name: "gpu", Span: Window, Fields: gpuFields()}

	// Owners has a subject for each process and each allocation.
	Owners = &Section{Name: "owner", Span: time.Hour, Fields: []*Field{
		interval,
		fieldOf(readings.MemoryUsed),
		fieldOf(readings.Utilization),
	}}

	// Further has a subject for each GPU, host and workload that gives further readings.
	Further = &Section{Name: "further", Span: 2 * time.Hour}

	// Series has a subject for each series of a trend.
	Series = &Section{Name: "trend", Span: 2 * time.Hour, Fields: []*Field{
		{Name: "window_ms", Kind: Integer, Habit: Steady},
		{Name: "coverage", Scale: 10_000, Usual: upward(0, 1, 14)},
		percent("mean_percent"),
		percent("peak_percent"),
		percent("level_percent"),
		{Name: "slope_percent_per_hour", Scale: 100, Usual: upward(-1<<20, 1, 21)},
		percent("forecast_percent"),
		percent("forecast_error_percent"),
		memory("memory_used_bytes"),
		memory("memory_peak_bytes"),
		fieldOf(readings.MemoryTotal),
		{Name: "memory_growth_bytes_per_second", Scale: 100, Usual: upward(-1<<37, 1, 38)},
		{Name: "seconds_until_full", Scale: 100, Usual: upward(0, 1, 24)},
		flag("ended"),
		health,
	}}
)

// AllocationFields stand for those of Owners in an allocation, which has only an interval and spends no bits on the rest.
var AllocationFields = []*Field{interval, {}, {}}

// DeviceReadings are the readings among the fields of GPUs. They come first there.
var DeviceReadings = readings.FieldsOf[events.Device]()

func gpuFields() (fields []*Field) {
	for _, reading := range DeviceReadings {
		field := fieldOf(reading.Reading)
		field.Habit = cmp.Or(field.Habit, Optional)
		fields = append(fields, field)
	}
	return append(fields, interval, flag("allocated"), health)
}

var (
	interval = &Field{Name: "interval_ms", Kind: Integer, Habit: Shared, Usual: upward(0, 1, 22)}
	health   = &Field{Name: "health", Kind: Health, Usual: upward(1, 1, 3)}
)

func flag(name string) *Field { return &Field{Name: name, Kind: Boolean, Usual: upward(0, 1, 2)} }

func percent(name string) *Field { return &Field{Name: name, Scale: 100, Usual: upward(0, 1, 14)} }

// memory is in pages of 4 KiB, up to 1 TiB.
func memory(name string) *Field { return &Field{Name: name, Kind: Integer, Usual: upward(0, 4096, 28)} }

// fieldOf returns the field of a reading that has a column. Its usual encoding holds what real cards give in its unit.
func fieldOf(reading *readings.Reading) *Field {
	name := cmp.Or(reading.Column, reading.Key)
	if reading == readings.MemoryTotal {
		return &Field{Name: name, Kind: Integer, Habit: Steady}
	}

	switch reading.Unit {
	case readings.Percent:
		return percent(name)
	case readings.Bytes:
		return memory(name)
	case readings.Watts:
		return &Field{Name: name, Scale: 1000, Usual: upward(0, 1, 21)}
	case readings.Joules:
		return &Field{Name: name, Scale: 1000, Habit: Rising, Usual: upward(0, 1, 36)}
	case readings.Celsius:
		return &Field{Name: name, Scale: 1000, Usual: upward(0, 100, 11)}
	case readings.Megahertz:
		return &Field{Name: name, Kind: Integer, Usual: upward(0, 1, 14)}
	default:
		panic("no encoding is known for the unit of " + reading.Key)
	}
}

// furtherScale is the scale of all further readings, so that a layout means the same to a release that knows them
// and to one that does not.
const furtherScale = 1_000_000

var furtherFields = func() map[string]*Field {
	fields := map[string]*Field{}
	for _, reading := range readings.All() {
		field := &Field{Scale: furtherScale, Usual: furtherGrid(reading.Unit)}
		if reading.Counter {
			field.Habit = MostlyZero
		}
		fields[reading.Key] = field
	}
	return fields
}()

// unknownReading is the field of a reading that a later release has added.
var unknownReading = &Field{Scale: furtherScale, Usual: furtherGrid(readings.Unit{})}

// FurtherField returns the field of the further reading with a key.
func FurtherField(key string) *Field { return cmp.Or(furtherFields[key], unknownReading) }

func furtherGrid(unit readings.Unit) Grid {
	const whole, hundredth = furtherScale, furtherScale / 100

	switch unit {
	case readings.Percent, readings.Celsius:
		return upward(0, hundredth, 14)
	case readings.Code:
		return upward(0, whole, 5)
	case readings.Count:
		return upward(0, hundredth, 22)
	case readings.Bytes, readings.BytesPerSecond:
		return upward(0, whole, 41)
	case readings.Seconds:
		return upward(0, 1, 45)
	default:
		return upward(0, hundredth, 40)
	}
}
