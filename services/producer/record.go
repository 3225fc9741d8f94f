package producer

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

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

// record writes a tick as a measurement, without its envelope. The extras are for the metrics.
func record(node string, interval time.Duration, statuses []health.Status, view owner.View) (*events.Measurement, metrics.Extras) {
	m := &events.Measurement{Node: node, Addresses: texts(view.Addresses), Processes: make([]events.Process, 0, len(view.Processes))}
	extras := metrics.Extras{Cards: map[string]health.Status{}, Owners: map[string]owner.Owner{}}
	for _, s := range statuses {
		d := device(node, interval, s)
		if allocations, known := view.Allocations[s.Identifier()]; known {
			d.Allocations = []events.Allocation{}
			for _, a := range allocations {
				d.Allocations = append(d.Allocations, events.Allocation{Workload: a.Workload, Source: a.Source})
				extras.Owners[a.Workload] = a.Owner
			}
		}
		for _, use := range s.Processes {
			p := view.Processes[use.PID]
			if m.Processes = append(m.Processes, process(&d, use, p)); p != nil {
				extras.Owners[p.Workload] = p.Owner
			}
		}
		m.Devices, extras.Cards[d.GPUID] = append(m.Devices, d), s
	}
	if len(m.Processes) == 0 && !listed(statuses) {
		m.Processes = nil
	}
	for _, name := range slices.Sorted(maps.Keys(extras.Owners)) {
		o := extras.Owners[name]
		m.Workloads = append(m.Workloads, events.Workload{Workload: name, UserName: known(o.User),
			Controller: known(o.Controller), Labels: o.Labels, Listens: texts(view.Listens[name])})
	}
	return m, extras
}

// listed reports whether an empty list of processes means that none runs.
func listed(statuses []health.Status) bool {
	return slices.ContainsFunc(statuses, func(s health.Status) bool { return s.Silence == "" }) &&
		!slices.ContainsFunc(statuses, func(s health.Status) bool { return s.Unlisted })
}

func device(node string, interval time.Duration, s health.Status) events.Device {
	id := proc.Text(s.Identifier())
	d := events.Device{
		Vendor: events.Vendor(s.Vendor), DeviceIdentifier: id, DeviceIndex: new(int64(s.Index)),
		GPUID: node + "/" + id, Name: known(proc.Text(s.Name)), PCIAddress: known(s.PCI),
		IntervalMS: new(interval.Round(time.Millisecond).Milliseconds()), Health: new(s.Health),
	}
	putReadings(&d, s.Readings)
	if s.Parent != "" {
		d.ParentGPUID = new(node + "/" + proc.Text(s.Parent))
	}
	return d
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

func process(d *events.Device, use card.Process, p *owner.Process) events.Process {
	e := events.Process{Vendor: d.Vendor, DeviceIdentifier: d.DeviceIdentifier, DeviceIndex: d.DeviceIndex, GPUID: d.GPUID,
		ProcessID: int64(use.PID), MemoryUsed: (*events.Bytes)(use.Memory), ComputeUtilization: (*events.Percent)(use.Utilization)}
	if p != nil {
		e.Workload, e.UserName, e.Program, e.GrantID = known(p.Workload), known(p.User), known(p.Program), known(p.Grant)
	}
	return e
}

// trim keeps the processes that hold the most memory, and says so if that leaves any out.
func trim(m *events.Measurement) error {
	if len(m.Processes) <= maxProcesses {
		return nil
	}
	none := new(events.Bytes)
	slices.SortStableFunc(m.Processes, func(a, b events.Process) int {
		return cmp.Compare(*cmp.Or(b.MemoryUsed, none), *cmp.Or(a.MemoryUsed, none))
	})
	m.Processes = m.Processes[:maxProcesses]
	named := map[string]bool{}
	for _, p := range m.Processes {
		named[*cmp.Or(p.Workload, new(string))] = true
	}
	for _, d := range m.Devices {
		for _, a := range d.Allocations {
			named[a.Workload] = true
		}
	}
	m.Workloads = slices.DeleteFunc(m.Workloads, func(w events.Workload) bool { return !named[w.Workload] })
	return fmt.Errorf("a measurement holds at most %d", maxProcesses)
}

func known(text string) *string {
	if text == "" {
		return nil
	}
	return new(text)
}

func texts[T fmt.Stringer](values []T) (list []string) {
	for _, value := range values {
		list = append(list, value.String())
	}
	return list
}
