package metrics

import (
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/producer/internal/health"
)

// device is a record with what else is known of its card.
type device struct {
	*events.Device
	extra health.Status
}

type reading struct {
	name, help string
	value      func(device) *float64
}

func (r reading) kind() prometheus.ValueType {
	if strings.HasSuffix(r.name, "_total") || strings.HasPrefix(r.name, "DEV_TOTAL_") {
		return prometheus.CounterValue
	}
	return prometheus.GaugeValue
}

var readings = []reading{
	{"utilization_ratio", "Share of the interval in which a kernel ran.", func(d device) *float64 { return ratio(d.ComputeUtilization) }},
	{"sm_active_ratio", "Share of multiprocessors that had work.", func(d device) *float64 { return ratio(d.SMActivePercent) }},
	{"tensor_active_ratio", "Share of time in which tensor cores worked.", func(d device) *float64 { return ratio(d.TensorActivePercent) }},
	{"memory_copy_ratio", "Share of time spent reading or writing memory.", func(d device) *float64 { return ratio(d.MemoryCopyPercent) }},
	{"memory_used_bytes", "Memory in use, without the driver's reserve.", func(d device) *float64 { return times(d.MemoryUsed, 1) }},
	{"memory_total_bytes", "Memory capacity.", func(d device) *float64 { return times(d.MemoryTotalBytes, 1) }},
	{"power_watts", "Power draw.", func(d device) *float64 { return d.PowerWatts }},
	{"power_limit_watts", "Power limit in force.", func(d device) *float64 { return d.extra.LimitWatts }},
	{"energy_joules_total", "Energy used since the driver loaded.", func(d device) *float64 { return d.EnergyJoules }},
	{"temperature_celsius", "Temperature of the die.", func(d device) *float64 { return d.TemperatureCelsius }},
	{"sm_clock_hertz", "Clock of the multiprocessors.", func(d device) *float64 { return times(d.SMClockMHz, 1e6) }},
	{"memory_clock_hertz", "Clock of the memory.", func(d device) *float64 { return times(d.MemoryClockMHz, 1e6) }},
	{"uncorrectable_ecc_errors_total", "Uncorrectable ECC errors since the driver loaded.", func(d device) *float64 { return times(d.extra.UncorrectedECC, 1) }},
	{"last_xid", "Code of the latest XID.", func(d device) *float64 { return times(d.extra.LastXID, 1) }},
	{"allocations", "Owners that were given the device.", func(d device) *float64 {
		if d.Allocations == nil {
			return nil
		}
		return new(float64(len(d.Allocations)))
	}},
}

var deviceLabels = []string{"node", "gpu_id", "vendor", "index", "simulated"}

// family holds the series of cards, or those of MIG slices, whose other names keep them out of sums over cards.
type family struct {
	info, health *prometheus.Desc
	readings     []*prometheus.Desc
}

func newFamily(prefix string) family {
	f := family{
		info:   describe(prefix+"info", "Always 1; the labels describe the device.", deviceLabels, "name", "pci_address", "parent_gpu_id"),
		health: describe(prefix+"health", "1 for the device's present state, and 0 for the others.", deviceLabels, "state"),
	}
	for _, r := range readings {
		f.readings = append(f.readings, describe(prefix+r.name, r.help, deviceLabels))
	}
	return f
}

func describe(name, help string, labels []string, more ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, slices.Concat(labels, more), nil)
}

var (
	cardFamily, sliceFamily = newFamily("gpuyard_gpu_"), newFamily("gpuyard_slice_")
	faultCount              = describe("gpuyard_gpu_faults_total", "Faults since the producer started.", deviceLabels, "kind", "class")

	states = []events.Health{events.HealthOK, events.HealthThrottled, events.HealthFaulty, events.HealthStalled, events.HealthLost}
	// Every counter starts at 0, or increase() would miss a card's first fault.
	faultKinds = []fault{
		{events.FaultXID, events.ClassHardware}, {events.FaultXID, events.ClassApplication}, {events.FaultXID, events.ClassInfo},
		{events.FaultLost, events.ClassHardware}, {events.FaultStalled, events.ClassHardware}, {events.FaultRecovered, events.ClassInfo},
		{events.FaultECC, events.ClassHardware}, {events.FaultRowRemap, events.ClassHardware}, {events.FaultThrottled, events.ClassInfo},
	}
)

func (s sink) device(t tick, d *events.Device, faults map[fault]int) {
	labels := []string{t.Node, d.GPUID, string(d.Vendor), index(d), strconv.FormatBool(t.Simulated)}
	f := sliceFamily
	if d.ParentGPUID == nil {
		f = cardFamily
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
	for i, r := range readings {
		s.send(f.readings[i], r.kind(), r.value(device{d, t.Cards[d.GPUID]}), labels)
	}
}

func index(d *events.Device) string {
	if d.DeviceIndex == nil {
		return ""
	}
	return strconv.FormatInt(*d.DeviceIndex, 10)
}
