package producer

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/gpuyard/gpuyard/internal/optional"
	"github.com/gpuyard/gpuyard/internal/readings"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/producer/internal/card"
	"github.com/gpuyard/gpuyard/services/producer/internal/health"
	"github.com/gpuyard/gpuyard/services/producer/internal/metrics"
	"github.com/gpuyard/gpuyard/services/producer/internal/owner"
	"github.com/gpuyard/gpuyard/services/producer/internal/proc"
)

// maxProcesses keeps a measurement within the size of one event.
const maxProcesses = 1500

// record turns the cards' statuses and their owners into a measurement, without its envelope.
// It also returns what the metrics need beyond the measurement.
func record(node string, interval time.Duration, statuses []health.Status, view owner.View) (*events.Measurement, metrics.Extras) {
	m := &events.Measurement{
		Node:      node,
		Addresses: asStrings(view.Addresses),
		Processes: make([]events.Process, 0, len(view.Processes)),
	}
	extras := metrics.Extras{Cards: map[string]health.Status{}, Owners: map[string]owner.Owner{}}

	for _, s := range statuses {
		d := deviceRecord(node, interval, s)

		// Allocations stay nil where they are unknown.
		if allocations, known := view.Allocations[s.Identifier()]; known {
			d.Allocations = []events.Allocation{}
			for _, a := range allocations {
				d.Allocations = append(d.Allocations, events.Allocation{Workload: a.Workload, Source: a.Source})
				extras.Owners[a.Workload] = a.Owner
			}
		}
		d.AllocationUnknown = optional.UnlessZero(view.Unknown[s.Identifier()])

		// A process that is listed on a card with hidden slices has an unknown part of it, and must not count for the whole.
		if s.SlicesHidden {
			s.Processes = nil
		}
		for _, use := range s.Processes {
			p := view.Processes[use.PID]
			m.Processes = append(m.Processes, processRecord(&d, use, p))
			if p != nil {
				extras.Owners[p.Workload] = p.Owner
			}
		}

		m.Devices = append(m.Devices, d)
		extras.Cards[d.GPUID] = s
	}

	if len(m.Processes) == 0 && !processesAreKnown(statuses) {
		m.Processes = nil
	}
	m.Workloads = workloadRecords(extras.Owners, view)
	return m, extras
}

// processesAreKnown reports whether an empty list of processes means that none runs.
func processesAreKnown(statuses []health.Status) bool {
	anyAnswers := slices.ContainsFunc(statuses, func(s health.Status) bool { return s.Silence == "" })
	anyUnlisted := slices.ContainsFunc(statuses, func(s health.Status) bool { return s.Unlisted || s.SlicesHidden })
	return anyAnswers && !anyUnlisted
}

func deviceRecord(node string, interval time.Duration, s health.Status) events.Device {
	id := proc.Text(s.Identifier())
	d := events.Device{
		Vendor:           events.Vendor(s.Vendor),
		DeviceIdentifier: id,
		GPUID:            node + "/" + id,
		Name:             optional.UnlessZero(proc.Text(s.Name)),
		PCIAddress:       optional.UnlessZero(s.PCI),
		DriverVersion:    optional.UnlessZero(proc.Text(s.Driver)),
		Integrated:       s.Integrated,
		SharedMemory:     s.SharedMemory,
		IntervalMS:       new(interval.Round(time.Millisecond).Milliseconds()),
		Health:           new(s.Health),
	}

	if s.Index != card.NoIndex {
		d.DeviceIndex = new(int64(s.Index))
	}
	if s.Parent != "" {
		d.ParentGPUID = new(node + "/" + proc.Text(s.Parent))
	}
	putReadings(&d, s.Readings)
	putReadings(&d, memoryErrors(s.Card))
	return d
}

// memoryErrors returns as readings what a card says of its memory in fields of its own.
func memoryErrors(c card.Card) (values readings.Values) {
	if c.UncorrectedECC != nil {
		values.Set(readings.UncorrectableECC, new(float64(*c.UncorrectedECC)))
	}
	values.Set(readings.RemapPending, oneOrZero(c.RemapPending))
	values.Set(readings.RemapFailed, oneOrZero(c.RemapFailed))
	return values
}

func oneOrZero(set *bool) *float64 {
	switch {
	case set == nil:
		return nil
	case *set:
		return new(1.0)
	}
	return new(0.0)
}

var readingFields = readings.FieldsOf[events.Device]()

// putReadings gives each known reading the place in the record that the table of readings names.
func putReadings(d *events.Device, values readings.Values) {
	for _, field := range readingFields {
		if value := values.Get(field.Reading); value != nil {
			field.Set(d, *value)
		}
	}

	for key, value := range values {
		if row := readings.Find(key); row == nil || row.Form != readings.InMap {
			continue
		}
		if d.Readings == nil {
			d.Readings = events.Readings{}
		}
		d.Readings[key] = new(value)
	}
}

// processRecord describes one process's use of a device. p is nil if nothing is known of the process's owner.
func processRecord(d *events.Device, use card.Process, p *owner.Process) events.Process {
	process := events.Process{
		Vendor:           d.Vendor,
		DeviceIdentifier: d.DeviceIdentifier,
		DeviceIndex:      d.DeviceIndex,
		ProcessID:        int64(use.PID),
		MemoryUsed:       (*events.Bytes)(use.Memory),
		GPUID:            d.GPUID,
	}
	if use.Utilization != nil {
		process.ComputeUtilization = new(events.Percent(readings.Hundredths(*use.Utilization)))
	}

	if p != nil {
		process.Workload = optional.UnlessZero(p.Workload)
		process.UserName = optional.UnlessZero(p.User)
		process.Program = optional.UnlessZero(p.Program)
		process.GrantID = optional.UnlessZero(p.Grant)
	}
	return process
}

// workloadRecords describes the owners, in the order of their names.
func workloadRecords(owners map[string]owner.Owner, view owner.View) []events.Workload {
	var workloads []events.Workload
	for _, name := range slices.Sorted(maps.Keys(owners)) {
		o := owners[name]
		workloads = append(workloads, events.Workload{
			Workload:   name,
			UserName:   optional.UnlessZero(o.User),
			Controller: optional.UnlessZero(o.Controller),
			Labels:     o.Labels,
			Listens:    asStrings(view.Listens[name]),
			Readings:   view.Shares[name],
		})
	}
	return workloads
}

// trim keeps the maxProcesses processes that hold the most memory. It returns an error if that leaves any out.
func trim(m *events.Measurement) error {
	if len(m.Processes) <= maxProcesses {
		return nil
	}

	slices.SortStableFunc(m.Processes, func(a, b events.Process) int {
		return cmp.Compare(optional.OrZero(b.MemoryUsed), optional.OrZero(a.MemoryUsed))
	})
	m.Processes = m.Processes[:maxProcesses]

	// A workload is left out too once no process or allocation names it.
	named := map[string]bool{}
	for _, p := range m.Processes {
		named[optional.OrZero(p.Workload)] = true
	}
	for _, d := range m.Devices {
		for _, a := range d.Allocations {
			named[a.Workload] = true
		}
	}
	m.Workloads = slices.DeleteFunc(m.Workloads, func(w events.Workload) bool { return !named[w.Workload] })

	return fmt.Errorf("a measurement holds at most %d", maxProcesses)
}

func asStrings[T fmt.Stringer](values []T) []string {
	var texts []string
	for _, value := range values {
		texts = append(texts, value.String())
	}
	return texts
}
