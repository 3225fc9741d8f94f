package storage

import (
	"fmt"
	"math"
	"slices"

	"github.com/gpuyard/gpuyard/internal/readings"
	"github.com/gpuyard/gpuyard/internal/sim"
	"github.com/gpuyard/gpuyard/libs/events"
)

// asRecorded leaves out any further readings.
func asRecorded(m *events.Measurement) []*events.Measurement {
	sim.DropFurtherReadings(m)
	return []*events.Measurement{m}
}

// oneGPUEach gives each GPU a node of its own.
func oneGPUEach(m *events.Measurement) (nodes []*events.Measurement) {
	asRecorded(m)
	for i, d := range m.Devices {
		node := *m
		node.ID = events.NewID()
		node.Devices = []events.Device{d}
		node.Processes = slices.DeleteFunc(slices.Clone(m.Processes), func(p events.Process) bool { return p.GPUID != d.GPUID })
		rename(&node, fmt.Sprint(m.Node, "-", i))
		nodes = append(nodes, &node)
	}
	return nodes
}

// with200Processes replaces a node's processes by 200, each a workload of its own, which share out the GPUs' use.
func with200Processes(m *events.Measurement) []*events.Measurement {
	const processes = 200
	asRecorded(m)
	m.Processes = nil
	m.Workloads = nil

	perGPU := processes / len(m.Devices)
	for i := range processes {
		d := &m.Devices[i%len(m.Devices)]
		m.Processes = append(m.Processes, events.Process{
			Vendor:             d.Vendor,
			DeviceIdentifier:   d.DeviceIdentifier,
			DeviceIndex:        d.DeviceIndex,
			GPUID:              d.GPUID,
			ProcessID:          int64(1000 + i),
			MemoryUsed:         new(*d.MemoryUsed / events.Bytes(perGPU) >> 21 << 21),
			ComputeUtilization: new(events.Percent(hundredths(float64(*d.ComputeUtilization) / float64(perGPU)))),
			Workload:           new(fmt.Sprint("user:u", i, "/python")),
			UserName:           new(fmt.Sprint("u", i)),
			Program:            new("python"),
		})
	}
	return []*events.Measurement{m}
}

// withFurtherReadings gives every GPU, host and workload all the further readings that there are. Counters and codes
// stand still, as on a healthy card, and the others move with the noise of a GPU's power.
func withFurtherReadings(m *events.Measurement) []*events.Measurement {
	for i := range m.Devices {
		m.Devices[i].Readings = furtherReadings(readings.Device, &m.Devices[i])
	}
	m.Readings = furtherReadings(readings.Host, &m.Devices[0])
	for i := range m.Workloads {
		m.Workloads[i].Readings = furtherReadings(readings.Workload, &m.Devices[i%len(m.Devices)])
	}
	return []*events.Measurement{m}
}

func furtherReadings(of readings.Subject, d *events.Device) events.Readings {
	all := events.Readings{}
	for _, reading := range readings.All() {
		if reading.Of != of || reading.Form != readings.InMap {
			continue
		}

		watts := *d.PowerWatts
		value := 0.0
		switch {
		case reading.Counter:
		case reading.Unit == readings.Percent:
			value = hundredths(math.Mod(watts/7, 100))
		case reading.Unit == readings.Celsius:
			value = *d.TemperatureCelsius + 8
		case reading.Unit == readings.BytesPerSecond:
			value = math.Round(watts * watts * 1e4)
		case reading.Unit == readings.Bytes && of != readings.Device:
			value = math.Round(watts*1e3) * 4096
		default:
			value = min(1, reading.Max)
		}
		all[reading.Key] = &value
	}
	return all
}

func hundredths(value float64) float64 { return math.Round(value*100) / 100 }
