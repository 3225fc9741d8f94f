package metrics

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/gpuyard/gpuyard/internal/readings"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/producer/internal/owner"
)

func (d device) lastXID() *float64 {
	if d.Vendor != events.VendorNVIDIA || d.ParentGPUID != nil || d.extra.Silence != "" && d.extra.LastXID == nil {
		return nil
	}
	return times(cmp.Or(d.extra.LastXID, new(int64)), 1)
}

// dcgmLabelNames has the host under both spellings, since dashboards of either age are in use.
var dcgmLabelNames = []string{"gpu", "UUID", "pci_bus_id", "device", "modelName",
	"Hostname", "hostname", "pod", "namespace", "container", "GPU_I_ID", "GPU_I_PROFILE", "simulated"}

// newDCGMSeries lists the series that are served under dcgm-exporter's names.
func newDCGMSeries() []deviceSeries {
	all := seriesOfReadings(func(row *readings.Reading) readings.Series { return row.DCGM })
	all = append(all, deviceSeries{
		name:  "DCGM_FI_DEV_XID_ERRORS",
		help:  "Code of the latest XID, or 0.",
		kind:  prometheus.GaugeValue,
		value: device.lastXID,
	})
	return describeSeries("", dcgmLabelNames, all)
}

// dcgm follows dcgm-exporter in giving a MIG card's memory by slice only, under the card's UUID.
func (s sink) dcgm(all []deviceSeries, t tick, d *events.Device) {
	sliced := slices.ContainsFunc(t.Devices, func(other events.Device) bool { return text(other.ParentGPUID) == d.GPUID })
	labels := dcgmLabels(t, d)
	for _, series := range all {
		if !sliced || !strings.HasPrefix(series.name, "DCGM_FI_DEV_FB_") {
			s.send(series.desc, series.kind, series.value(device{d, t.Cards[d.GPUID]}), labels)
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
