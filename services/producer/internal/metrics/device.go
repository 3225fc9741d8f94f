package metrics

import (
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/gpuyard/gpuyard/internal/optional"
	"github.com/gpuyard/gpuyard/internal/readings"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/producer/internal/health"
)

// device is a device's record in a measurement, with what else the producer knows of it.
type device struct {
	*events.Device
	status health.Status // empty for a simulated device
}

// device returns the node's device at this place in its measurement.
func (node snapshot) device(i int) device {
	d := &node.Devices[i]
	return device{Device: d, status: node.Cards[d.GPUID]}
}

// stateSeries are the series that describe a device's state. Those of its readings come from the table of readings.
var stateSeries = []deviceSeries{
	{
		name:  "last_xid",
		help:  "Code of the latest XID.",
		kind:  prometheus.GaugeValue,
		value: func(d device) *float64 { return times(d.status.LastXID, 1) },
	},
	{
		name:  "allocations",
		help:  "Owners that were given the device.",
		kind:  prometheus.GaugeValue,
		value: device.allocationCount,
	},
}

func (d device) allocationCount() *float64 {
	if d.Allocations == nil {
		return nil
	}
	return new(float64(len(d.Allocations)))
}

var deviceLabelNames = []string{"node", "gpu_id", "vendor", "index", "simulated"}

// deviceLabels returns the values of deviceLabelNames. The slice is full, so appending to it makes a copy.
func deviceLabels(node snapshot, d device) []string {
	return []string{node.Node, d.GPUID, string(d.Vendor), d.indexLabel(), strconv.FormatBool(node.Simulated)}
}

func (d device) indexLabel() string {
	if d.DeviceIndex == nil {
		return ""
	}
	return strconv.FormatInt(*d.DeviceIndex, 10)
}

// deviceSeriesSet holds the series of cards, or those of MIG slices. Slices have other names, which keeps them out of
// sums over cards.
type deviceSeriesSet struct {
	info   *prometheus.Desc
	health *prometheus.Desc
	values []deviceSeries
}

func newDeviceSeriesSet(prefix string) deviceSeriesSet {
	values := seriesOfReadings(func(row *readings.Reading) readings.Series { return row.Metric })
	values = append(values, stateSeries...)

	return deviceSeriesSet{
		info: describe(prefix+"info", "Always 1; the labels describe the device.",
			deviceLabelNames, "name", "pci_address", "parent_gpu_id", "driver_version"),
		health: describe(prefix+"health", "1 for the device's present state, and 0 for the others.",
			deviceLabelNames, "state"),
		values: describeSeries(prefix, deviceLabelNames, values),
	}
}

var healthStates = []events.Health{
	events.HealthOK,
	events.HealthThrottled,
	events.HealthFaulty,
	events.HealthStalled,
	events.HealthLost,
	events.HealthUnmeasured,
}

// device sends the series of one card or slice.
func (s sink) device(set deviceSeriesSet, labels []string, d device) {
	s.gauge(set.info, 1,
		append(labels, optional.OrZero(d.Name), optional.OrZero(d.PCIAddress), optional.OrZero(d.ParentGPUID), optional.OrZero(d.DriverVersion))...)

	for _, state := range healthStates {
		present := 0.0
		if d.Health != nil && *d.Health == state {
			present = 1
		}
		s.gauge(set.health, present, append(labels, string(state))...)
	}

	for _, series := range set.values {
		s.send(series.desc, series.kind, series.value(d), labels)
	}
}

var faultCount = describe("gpuyard_gpu_faults_total", "Faults since the producer started.", deviceLabelNames, "kind", "class")

// countedFaults are served from 0 up, because increase() would otherwise miss a card's first fault.
var countedFaults = []faultKind{
	{kind: events.FaultXID, class: events.ClassHardware},
	{kind: events.FaultXID, class: events.ClassApplication},
	{kind: events.FaultXID, class: events.ClassInfo},
	{kind: events.FaultLost, class: events.ClassHardware},
	{kind: events.FaultStalled, class: events.ClassInfo},
	{kind: events.FaultUnmeasured, class: events.ClassInfo},
	{kind: events.FaultRecovered, class: events.ClassInfo},
	{kind: events.FaultECC, class: events.ClassHardware},
	{kind: events.FaultRowRemap, class: events.ClassHardware},
	{kind: events.FaultThrottled, class: events.ClassInfo},
	{kind: events.FaultRecoveryAction, class: events.ClassHardware},
	{kind: events.FaultResetFailed, class: events.ClassHardware},
	{kind: events.FaultPCIeWidth, class: events.ClassInfo},
	{kind: events.FaultNVLinkDown, class: events.ClassInfo},
}

// faults sends a card's counts of faults.
func (s sink) faults(labels []string, counts map[faultKind]int) {
	for _, fault := range countedFaults {
		s.counter(faultCount, float64(counts[fault]), append(labels, string(fault.kind), string(fault.class))...)
	}
}
