// Package readings declares each reading of a GPU, a host or a workload once. The event's decoding, the check of its
// range, its Prometheus metric, its dcgm-exporter name, its schema and its line in the reference all follow from
// its row.
//
// The table is filled while the program initialises and never changes afterwards, so any goroutine may read it.
package readings

import (
	"maps"
	"slices"
	"strings"
)

// Reading is one row of the table.
type Reading struct {
	// Key names the reading in an event. A new key ends with its unit, or with _total for a count.
	Key string
	// Column names a reading with a field of its own in SQL, where that differs from its key.
	Column string
	// Of says what is measured. It is a device unless it says otherwise.
	Of Subject
	// Form says how an event carries the reading. A new reading leaves it out.
	Form Form
	// Unit is the unit of the value in an event, and of Min and Max.
	Unit Unit
	// Min is the least value that a real device can give.
	Min float64
	// Max is the greatest value that a real device can give.
	Max float64
	// Counter marks a reading that only grows until the driver or the device restarts.
	Counter bool
	// Description says what is measured, for the reference, the schema and the help of its series.
	Description string
	// Metric is the reading's own series. Its name follows gpuyard_gpu_, gpuyard_slice_ for a MIG slice,
	// gpuyard_host_ or gpuyard_workload_.
	Metric Series
	// DCGM is the series that dcgm-exporter has for the reading, which --dcgm-names serves too.
	DCGM Series
}

// Series is a Prometheus series that serves a reading.
type Series struct {
	// Name is empty if there is no such series.
	Name string
	// Unit is needed only if it differs from the reading's.
	Unit Unit
	// Help is needed only if it differs from the reading's Description.
	Help string
}

// Subject is what a reading measures.
type Subject int

// The subjects.
const (
	Device   Subject = iota // a GPU or a MIG slice
	Host                    // the machine that holds the devices
	Workload                // an owner of processes on the devices
)

// Form is the way in which the record of a device carries a reading.
type Form int

// The forms. The fields of events.Device are closed to new readings, so that adding one changes no public Go type.
const (
	InMap       Form = iota // an entry of the map Device.Readings
	OwnField                // a Go field of events.Device, which the quick decoder reads by name
	MetricsOnly             // no event carries it, and only the producer's /metrics serves it
)

var byKey = map[string]*Reading{}

// Declare adds a row to the table. Only this package, and tests that need a row of their own, call it, and only to
// initialise a package's variable.
func Declare(row Reading) *Reading {
	if byKey[row.Key] != nil {
		panic("the reading " + row.Key + " is declared twice")
	}
	byKey[row.Key] = &row
	return &row
}

// All returns the rows in the order of their keys.
func All() []*Reading {
	return slices.SortedFunc(maps.Values(byKey), func(a, b *Reading) int { return strings.Compare(a.Key, b.Key) })
}

// Find returns the row with this key, or nil.
func Find(key string) *Reading { return byKey[key] }

// Allows reports whether a real device can give the value. It refuses NaN.
func (r *Reading) Allows(value float64) bool { return value >= r.Min && value <= r.Max }
