package metrics

import (
	"slices"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/gpuyard/gpuyard/internal/readings"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/producer/internal/health"
)

// device is a record with what else is known of its card.
type device struct {
	*events.Device
	extra health.Status
}

// stateSeries are the series that describe a device's state. Those of its readings come from the table of readings.
var stateSeries = []deviceSeries{
	{
		name:  "uncorrectable_ecc_errors_total",
		help:  "Uncorrectable ECC errors since the driver loaded.",
		kind:  prometheus.CounterValue,
		value: func(d device) *float64 { return times(d.extra.UncorrectedECC, 1) },
	},
	{
		name:  "last_xid",
		help:  "Code of the latest XID.",
		kind:  prometheus.GaugeValue,
		value: func(d device) *float64 { return times(d.extra.LastXID, 1) },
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

var deviceLabels = []string{"node", "gpu_id", "vendor", "index", "simulated"}

// family holds the series of cards, or those of MIG slices, whose other names keep them out of sums over cards.
type family struct {
	info, health *prometheus.Desc
	series       []deviceSeries
}

func newFamily(prefix string) family {
	f := family{
		info:   describe(prefix+"info", "Always 1; the labels describe the device.", deviceLabels, "name", "pci_address", "parent_gpu_id"),
		health: describe(prefix+"health", "1 for the device's present state, and 0 for the others.", deviceLabels, "state"),
	}
	own := seriesOfReadings(func(row *readings.Reading) readings.Series { return row.Metric })
	f.series = describeSeries(prefix, deviceLabels, append(own, stateSeries...))
	return f
}

func describe(name, help string, labels []string, more ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, slices.Concat(labels, more), nil)
}

var (
	faultCount = describe("gpuyard_gpu_faults_total", "Faults since the producer started.", deviceLabels, "kind", "class")

	states = []events.Health{events.HealthOK, events.HealthThrottled, events.HealthFaulty, events.HealthStalled, events.HealthLost}
	// Every counter starts at 0, or increase() would miss a card's first fault.
	faultKinds = []fault{
		{events.FaultXID, events.ClassHardware}, {events.FaultXID, events.ClassApplication}, {events.FaultXID, events.ClassInfo},
		{events.FaultLost, events.ClassHardware}, {events.FaultStalled, events.ClassHardware}, {events.FaultRecovered, events.ClassInfo},
		{events.FaultECC, events.ClassHardware}, {events.FaultRowRemap, events.ClassHardware}, {events.FaultThrottled, events.ClassInfo},
	}
)

func (s sink) device(f family, t tick, d *events.Device, faults map[fault]int) {
	labels := []string{t.Node, d.GPUID, string(d.Vendor), index(d), strconv.FormatBool(t.Simulated)}
	if d.ParentGPUID == nil {
		for _, kind := range faultKinds {
			s.counter(faultCount, float64(faults[kind]), append(labels, string(kind.kind), string(kind.class))...)
		}
	}
	s.gauge(f.info, 1, append(labels, text(d.Name), text(d.PCIAddress), text(d.ParentGPUID))...)
	for _, state := range states {
		present := 0.0
		if d.Health != nil && *d.Health == state {
			present = 1
		}
		s.gauge(f.health, present, append(labels, string(state))...)
	}
	for _, series := range f.series {
		s.send(series.desc, series.kind, series.value(device{d, t.Cards[d.GPUID]}), labels)
	}
}

func index(d *events.Device) string {
	if d.DeviceIndex == nil {
		return ""
	}
	return strconv.FormatInt(*d.DeviceIndex, 10)
}
