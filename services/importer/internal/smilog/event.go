package smilog

import (
	"cmp"
	"fmt"
	"strconv"

	"github.com/gpuyard/gpuyard/internal/optional"
	"github.com/gpuyard/gpuyard/libs/events"
)

// troubleReasons are the clock reasons for heat and power brakes. The power cap is ordinary under load.
const troubleReasons = bitSlowdown | bitSoftThermal | bitHardThermal | bitPowerBrake

// Event returns the row as an imported measurement of the node. The run names the import, and is no part of the id.
func (r *Row) Event(node, run string) *events.Measurement {
	measurement := &events.Measurement{
		Envelope: events.Envelope{
			Type:       events.TypeMeasurement,
			TimeUnixUS: r.Time.UnixMicro(),
			Source:     "import/" + node,
			SourceRun:  run,
			Imported:   true,
		},
		Node: node,
	}
	identity := []string{"import", node, r.Identifier(), strconv.FormatInt(measurement.TimeUnixUS, 10)}

	processes := r.Processes
	if r.ProcessID == nil {
		measurement.Devices = []events.Device{r.device(node)}
	} else {
		processes = []Row{*r}
		identity = append(identity, strconv.FormatInt(*r.ProcessID, 10))
	}
	for i := range processes {
		process := processes[i].process(node)
		measurement.Processes = append(measurement.Processes, process)
		measurement.Workloads = append(measurement.Workloads, events.Workload{Workload: *process.Workload})
	}

	measurement.ID = events.ContentID(identity...)
	return measurement
}

// GPUID returns the fleet-wide id of the row's GPU, given the node that the log comes from.
func (r *Row) GPUID(node string) string { return node + "/" + r.Identifier() }

func (r *Row) device(node string) events.Device {
	var parent *string
	if r.Instance != nil {
		parent = new(node + "/" + r.wholeGPU())
	}

	return events.Device{
		Vendor:             cmp.Or(r.Vendor, events.VendorNVIDIA),
		DeviceIdentifier:   r.Identifier(),
		DeviceIndex:        r.Index,
		GPUID:              r.GPUID(node),
		ParentGPUID:        parent,
		Name:               optional.UnlessZero(r.Model),
		PCIAddress:         optional.UnlessZero(r.BusID),
		IntervalMS:         r.IntervalMS(),
		Health:             r.health(),
		ComputeUtilization: (*events.Percent)(r.UtilizationPercent),
		MemoryCopyPercent:  r.MemoryCopyPercent,
		MemoryUsed:         (*events.Bytes)(r.MemoryUsedBytes),
		MemoryTotalBytes:   r.MemoryTotalBytes,
		PowerWatts:         r.PowerWatts,
		TemperatureCelsius: r.TemperatureCelsius,
		SMClockMHz:         r.SMClockMHz,
		MemoryClockMHz:     r.MemoryClockMHz,
		Readings:           r.Readings,
	}
}

// process names the workload after the node, program and PID, since a log knows no user or job.
func (r *Row) process(node string) events.Process {
	return events.Process{
		Vendor:             cmp.Or(r.Vendor, events.VendorNVIDIA),
		DeviceIdentifier:   r.Identifier(),
		DeviceIndex:        r.Index,
		GPUID:              r.GPUID(node),
		ProcessID:          *r.ProcessID,
		MemoryUsed:         (*events.Bytes)(r.MemoryUsedBytes),
		ComputeUtilization: (*events.Percent)(r.UtilizationPercent),
		IntervalMS:         r.IntervalMS(),
		Program:            optional.UnlessZero(r.Program),
		Workload:           new(fmt.Sprintf("process:%s/%s-%d", node, cmp.Or(r.Program, "pid"), *r.ProcessID)),
	}
}

// IntervalMS returns Interval in whole milliseconds, at least 1, or nil if the log shows no cadence.
func (r *Row) IntervalMS() *int64 {
	if r.Interval == 0 {
		return nil
	}
	rounded := (r.Interval.Microseconds() + 500) / 1000
	return new(max(1, rounded))
}

// health is known only where the log has clock reasons.
func (r *Row) health() *events.Health {
	switch {
	case r.ClockReasons == nil:
		return nil
	case *r.ClockReasons&troubleReasons != 0:
		return new(events.HealthThrottled)
	}
	return new(events.HealthOK)
}
