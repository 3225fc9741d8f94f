package metrics

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/producer/internal/owner"
)

const perMiB = 1.0 / (1 << 20)

var dcgmReadings = []reading{
	{"DEV_GPU_UTIL", "Utilisation, in percent.", func(d device) *float64 { return times(d.ComputeUtilization, 1) }},
	{"DEV_MEM_COPY_UTIL", "Time spent reading or writing memory, in percent.", func(d device) *float64 { return d.MemoryCopyPercent }},
	{"DEV_FB_USED", "Memory in use, in MiB.", func(d device) *float64 { return times(d.MemoryUsed, perMiB) }},
	{"DEV_FB_FREE", "Free memory, in MiB.", func(d device) *float64 { return times(d.free(), perMiB) }},
	{"DEV_GPU_TEMP", "Temperature, in degrees Celsius.", func(d device) *float64 { return d.TemperatureCelsius }},
	{"DEV_POWER_USAGE", "Power draw, in watts.", func(d device) *float64 { return d.PowerWatts }},
	{"DEV_TOTAL_ENERGY_CONSUMPTION", "Energy since the driver loaded, in millijoules.", func(d device) *float64 { return times(d.EnergyJoules, 1000) }},
	{"DEV_SM_CLOCK", "Clock of the multiprocessors, in MHz.", func(d device) *float64 { return times(d.SMClockMHz, 1) }},
	{"DEV_MEM_CLOCK", "Clock of the memory, in MHz.", func(d device) *float64 { return times(d.MemoryClockMHz, 1) }},
	{"DEV_XID_ERRORS", "Code of the latest XID, or 0.", device.lastXID},
	{"PROF_SM_ACTIVE", "Share of multiprocessors that had work.", func(d device) *float64 { return ratio(d.SMActivePercent) }},
	{"PROF_PIPE_TENSOR_ACTIVE", "Share of time in which tensor cores worked.", func(d device) *float64 { return ratio(d.TensorActivePercent) }},
}

func (d device) free() *int64 {
	if d.extra.MemoryFree != nil || d.MemoryUsed == nil || d.MemoryTotalBytes == nil {
		return d.extra.MemoryFree
	}
	return new(max(0, *d.MemoryTotalBytes-int64(*d.MemoryUsed)))
}

func (d device) lastXID() *float64 {
	if d.Vendor != events.VendorNVIDIA || d.ParentGPUID != nil || d.extra.Silence != "" && d.extra.LastXID == nil {
		return nil
	}
	return times(cmp.Or(d.extra.LastXID, new(int64)), 1)
}

// dcgmSeries has the host under both spellings, since dashboards of either age are in use.
var dcgmSeries = func() (descs []*prometheus.Desc) {
	for _, r := range dcgmReadings {
		descs = append(descs, describe("DCGM_FI_"+r.name, r.help, []string{"gpu", "UUID", "pci_bus_id", "device", "modelName",
			"Hostname", "hostname", "pod", "namespace", "container", "GPU_I_ID", "GPU_I_PROFILE", "simulated"}))
	}
	return descs
}()

// dcgm follows dcgm-exporter in giving a MIG card's memory by slice only, under the card's UUID.
func (s sink) dcgm(t tick, d *events.Device) {
	sliced := slices.ContainsFunc(t.Devices, func(other events.Device) bool { return text(other.ParentGPUID) == d.GPUID })
	labels := dcgmLabels(t, d)
	for i, r := range dcgmReadings {
		if !sliced || !strings.HasPrefix(r.name, "DEV_FB_") {
			s.send(dcgmSeries[i], r.kind(), r.value(device{d, t.Cards[d.GPUID]}), labels)
		}
	}
}

func dcgmLabels(t tick, d *events.Device) []string {
	holder, instance, profile, simulated := t.holder(d), "", "", ""
	if i := slices.IndexFunc(t.Devices, func(p events.Device) bool { return p.GPUID == text(d.ParentGPUID) }); i >= 0 {
		instance = d.DeviceIdentifier
		if at := t.Cards[d.GPUID].Instance; at != nil {
			instance = strconv.Itoa(at.GPU)
		}
		_, profile, _ = strings.Cut(text(d.Name), "MIG ")
		d = &t.Devices[i]
	}
	file, bus := string(d.Vendor)+index(d), ""
	if files := t.Cards[d.GPUID].Files; len(files) > 0 {
		file = files[0]
	}
	if d.PCIAddress != nil {
		bus = strings.ToUpper(strings.Repeat("0", max(0, len("00000000:00:00.0")-len(*d.PCIAddress))) + *d.PCIAddress)
	}
	if t.Simulated {
		simulated = "true"
	}
	return []string{index(d), d.DeviceIdentifier, bus, file, text(d.Name), t.Node, t.Node,
		holder.Pod, holder.Namespace, holder.Container, instance, profile, simulated}
}

// holder is the first pod that was given the device. One series for each device keeps sums right on a shared one.
func (t tick) holder(d *events.Device) owner.Owner {
	for _, a := range d.Allocations {
		if o := t.Owners[a.Workload]; o.Pod != "" {
			return o
		}
	}
	return owner.Owner{}
}
