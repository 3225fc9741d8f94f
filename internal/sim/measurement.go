package sim

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/gpuyard/gpuyard/libs/events"
)

const (
	mebibyte      = 1 << 20
	driverVersion = "580.65.06"
)

// report adds the GPU's device, processes and workloads to its node's measurement.
func (g gpuAt) report(m *events.Measurement, state gpuState, interval time.Duration) {
	device := events.Device{
		Vendor:           events.VendorNVIDIA,
		DeviceIdentifier: g.uuid,
		DeviceIndex:      &g.index,
		GPUID:            g.id,
		Name:             &g.model.name,
		DriverVersion:    new(driverVersion),
		IntervalMS:       new(interval.Milliseconds()),
		Health:           new(cmp.Or(state.health, events.HealthOK)),
		Allocations:      []events.Allocation{},
	}
	lost := state.health == events.HealthLost

	var demand float64
	for _, t := range state.tenants {
		demand += max(t.demand, 0)
	}

	var used int64
	for _, t := range state.tenants {
		t.describe(m, &device)

		// A tenant gets no more memory than is left, in whole MiB.
		t.bytes = min(t.bytes, g.model.bytes-used) &^ (mebibyte - 1)
		if t.bytes > 0 && !lost {
			used += t.bytes
			served := max(t.demand, 0) * 100 / max(demand, 100) // an overloaded GPU is shared in proportion
			m.Processes = append(m.Processes, g.process(t, served))
			addShareOfHost(m, t, served)
		}
	}

	if !lost {
		g.fillReadings(&device, min(demand, 100), used)
		if g.further {
			device.Readings = g.furtherReadings(min(demand, 100), *device.TemperatureCelsius)
		}
	}
	m.Devices = append(m.Devices, device)
}

// fillReadings derives a device's readings from how busy it is, in percent, and from its memory in use.
func (g gpu) fillReadings(device *events.Device, busy float64, used int64) {
	clockMHz := g.model.clockMHz
	celsius := 31 + 0.41*busy
	if *device.Health == events.HealthThrottled {
		clockMHz = clockMHz * 6 / 10
		celsius = 89
	}
	watts := g.model.watts * (0.11 + 0.82*(busy/100))

	device.ComputeUtilization = new(events.Percent(math.Round(busy)))
	device.MemoryUsed = new(events.Bytes(used))
	device.MemoryTotalBytes = &g.model.bytes
	device.PowerWatts = new(math.Round(watts))
	device.TemperatureCelsius = new(math.Round(celsius))
	device.SMClockMHz = &clockMHz
	device.MemoryClockMHz = &g.model.memoryMHz
	device.SMActivePercent = new(math.Round(busy * 0.8))
}

// process is a tenant's one process on the GPU, which gets the served percent of it.
func (g gpu) process(t tenant, served float64) events.Process {
	p := events.Process{
		Vendor:             events.VendorNVIDIA,
		DeviceIdentifier:   g.uuid,
		DeviceIndex:        &g.index,
		GPUID:              g.id,
		ProcessID:          processID(t.workload, g),
		MemoryUsed:         new(events.Bytes(t.bytes)),
		ComputeUtilization: new(events.Percent(math.Round(min(served, 100)))),
		Workload:           &t.workload,
		UserName:           &t.user,
		Program:            &t.program,
	}

	if t.grantID != "" {
		p.GrantID = &t.grantID
	}
	return p
}

// describe adds the tenant's allocation to the device, and its workload to the measurement if it is not there yet.
func (t tenant) describe(m *events.Measurement, device *events.Device) {
	if t.allocatedBy != "" {
		device.Allocations = append(device.Allocations, events.Allocation{Workload: t.workload, Source: t.allocatedBy})
	}

	if !slices.ContainsFunc(m.Workloads, func(w events.Workload) bool { return w.Workload == t.workload }) {
		m.Workloads = append(m.Workloads, events.Workload{
			Workload: t.workload,
			UserName: &t.user,
			Labels:   map[string]string{"team": t.user},
			Listens:  t.listens,
		})
	}
}

// processID makes up a process id that stays the same for a workload on a GPU.
func processID(workload string, g gpu) int64 {
	hash := uint64(g.number)
	for _, c := range []byte(workload) {
		hash = hash*31 + uint64(c)
	}
	return 2000 + int64(mix(hash)%4_000_000)
}
