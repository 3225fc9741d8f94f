package rows

import (
	"cmp"

	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/recorder/internal/blocks"
)

func (b *Batch) addMeasurement(m *events.Measurement) {
	w := &b.blocksFor(&m.Envelope).samples

	hasOwners := len(m.Processes) > 0
	for i := range m.Devices {
		d := &m.Devices[i]
		b.samples.addDevice(m.Node, b.deviceKey(m, d), d)
		hasOwners = hasOwners || len(d.Allocations) > 0
	}
	b.encodeSamples(w, m.TimeUnixUS, blocks.GPUs)

	// Indexing allocates, so a measurement of idle GPUs skips it.
	if hasOwners {
		b.addOwners(indexMeasurement(m))
		b.encodeSamples(w, m.TimeUnixUS, blocks.Owners)
	}

	b.addReadings(w, m)
	w.WriteEvent(m.TimeUnixUS, ID(&m.Envelope))
}

// addOwners lists a sample for each process and each allocation, and adds the holdings that they refer to.
func (b *Batch) addOwners(m indexedMeasurement) {
	for i := range m.Processes {
		p := &m.Processes[i]
		interval := cmp.Or(p.IntervalMS, m.deviceOf(p).IntervalMS)
		b.samples.addProcess(m.Node, b.addHolding(m.processHolding(p, interval)), p, interval)
	}

	for i := range m.Devices {
		d := &m.Devices[i]
		for _, a := range d.Allocations {
			b.samples.addAllocation(m.Node, b.addHolding(m.allocationHolding(d, a)), d.IntervalMS)
		}
	}
}

// encodeSamples moves the listed samples into an event's blocks.
func (b *Batch) encodeSamples(w *blocks.Rows, timeUS int64, section *blocks.Section) {
	w.Add(timeUS, section, b.samples.all, &b.Layouts)
	b.sampleCount += len(b.samples.all)
	b.samples.reset()
}
