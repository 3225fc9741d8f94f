package rows

import (
	"math"
	"slices"

	"github.com/gpuyard/gpuyard/internal/readings"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/recorder/internal/blocks"
	"github.com/gpuyard/gpuyard/services/recorder/internal/pgcopy"
)

const (
	// maxReadings is how many readings of one subject are stored at a tick. Those that this release knows come first.
	maxReadings = 256
	// maxReadingKey is the longest key that is stored, in bytes.
	maxReadingKey = 128
)

// knownKeys holds the keys that this release expects in each kind of subject's map, in order.
var knownKeys = func() map[readings.Subject][]string {
	keys := map[readings.Subject][]string{}
	for _, row := range readings.All() {
		if row.Form == readings.InMap {
			keys[row.Of] = append(keys[row.Of], row.Key)
		}
	}
	return keys
}()

// addReadings encodes a measurement's further readings. The GPUs have parts of their own, so that their layouts last
// while workloads come and go.
func (b *Batch) addReadings(w *blocks.Rows, m *events.Measurement) {
	host := blocks.Subject{Node: m.Node, Simulated: m.Simulated}

	for i := range m.Devices {
		d := &m.Devices[i]
		gpu := host
		gpu.GPUID = nullable(&d.GPUID)
		gpu.ParentGPUID = nullable(d.ParentGPUID)
		b.addReadingsOf(gpu, readings.Device, d.Readings)
	}
	b.encodeSamples(w, m.TimeUnixUS, blocks.Further)

	b.addReadingsOf(host, readings.Host, m.Readings)
	for i := range m.Workloads {
		if workload := &m.Workloads[i]; workload.Workload != "" {
			owner := host
			owner.Workload = nullable(&workload.Workload)
			b.addReadingsOf(owner, readings.Workload, workload.Readings)
		}
	}
	b.encodeSamples(w, m.TimeUnixUS, blocks.Further)
}

// readingList holds those of one subject's readings that can be stored. Its memory is used again.
type readingList struct {
	keys    []string
	numbers []*float64

	// Most subjects have the same keys as the one before, and share these with it.
	lastKeys []string
	joined   string
	fields   []*blocks.Field
}

// addReadingsOf lists a sample with a subject's readings, unless it has none.
func (b *Batch) addReadingsOf(subject blocks.Subject, kind readings.Subject, given events.Readings) {
	list := &b.readings
	list.fill(kind, given)
	if len(list.keys) == 0 {
		return
	}

	if !slices.Equal(list.keys, list.lastKeys) {
		list.lastKeys = slices.Clone(list.keys)
		list.joined = blocks.JoinReadings(list.keys)
		list.fields = make([]*blocks.Field, len(list.keys))
		for i, key := range list.keys {
			list.fields[i] = blocks.FurtherField(key)
		}
	}

	subject.Readings = list.joined
	addNumbers(b.samples.next(subject, list.fields), list.numbers...)
}

func (l *readingList) fill(kind readings.Subject, given events.Readings) {
	l.keys = l.keys[:0]
	l.numbers = l.numbers[:0]
	if len(given) == 0 {
		return
	}

	found := 0
	for _, key := range knownKeys[kind] {
		if number, present := given[key]; present {
			found++
			l.add(key, number)
		}
	}

	if found < len(given) {
		for _, key := range otherKeys(given, knownKeys[kind]) {
			l.add(pgcopy.Clean(key), given[key])
		}
	}
}

// add appends a reading, unless it is unknown or one too many.
func (l *readingList) add(key string, number *float64) {
	if number == nil || math.IsNaN(*number) || math.IsInf(*number, 0) || len(l.keys) == maxReadings {
		return
	}
	l.keys = append(l.keys, key)
	l.numbers = append(l.numbers, number)
}

// otherKeys returns the keys that a later producer has added, in order, less those that cannot be stored.
func otherKeys(given events.Readings, known []string) (others []string) {
	for key := range given {
		_, isKnown := slices.BinarySearch(known, key)
		if !isKnown && key != "" && len(key) <= maxReadingKey {
			others = append(others, key)
		}
	}
	slices.Sort(others)
	return others
}
