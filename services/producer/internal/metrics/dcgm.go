package metrics

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/gpuyard/gpuyard/internal/optional"
	"github.com/gpuyard/gpuyard/internal/readings"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/producer/internal/health"
	"github.com/gpuyard/gpuyard/services/producer/internal/kernlog"
	"github.com/gpuyard/gpuyard/services/producer/internal/owner"
)

// dcgmLabelNames has the host under both spellings, since dashboards of either age are in use.
var dcgmLabelNames = []string{
	"gpu", "UUID", "pci_bus_id", "device", "modelName",
	"Hostname", "hostname",
	"pod", "namespace", "container",
	"GPU_I_ID", "GPU_I_PROFILE",
	"DCGM_FI_DRIVER_VERSION",
	"simulated",
}

// newDCGMSeries lists the series that are served under dcgm-exporter's names.
func newDCGMSeries() []deviceSeries {
	all := seriesOfReadings(func(row *readings.Reading) readings.Series { return row.DCGM })
	all = append(all, deviceSeries{
		name:  "DCGM_FI_DEV_NVLINK_BANDWIDTH_TOTAL",
		help:  "Data sent and received over NVLink, in thousands of KiB a second.",
		kind:  prometheus.GaugeValue,
		value: device.nvlinkBandwidth,
	})
	return describeSeries("", dcgmLabelNames, all)
}

// nvlinkBandwidth is a rate, despite the name of its series. DCGM calls its unit MB/s, and gets it by dividing the
// driver's KiB by 1000.
func (d device) nvlinkBandwidth() *float64 {
	sent := d.reading(readings.NVLinkTransmit)
	received := d.reading(readings.NVLinkReceive)
	if sent == nil || received == nil {
		return nil
	}
	return new((*sent + *received) / 1024 / 1000)
}

// dcgmXID has the code in a label too, by which alerts tell one XID from another.
var dcgmXID = describe("DCGM_FI_DEV_XID_ERRORS", "Code of the latest XID, or 0.", dcgmLabelNames, "err_code", "err_msg")

// lastXIDOrZero has a value for a whole NVIDIA card only. For a silent card that has had no XID it is unknown.
func (d device) lastXIDOrZero() *float64 {
	switch {
	case d.Vendor != events.VendorNVIDIA || d.ParentGPUID != nil:
		return nil
	case d.status.LastXID != nil:
		return times(d.status.LastXID, 1)
	case d.status.Silence != "":
		return nil
	}
	return new(0.0)
}

// dcgm sends a device's series under dcgm-exporter's names. As that does, it gives a MIG card's memory by slice only.
// What the slices share, such as power, it gives once for the card, so that sums hold.
func (s sink) dcgm(all []deviceSeries, node snapshot, d device) {
	if node.repeatsInstance(d) {
		return
	}
	hasSlices := slices.ContainsFunc(node.Devices, func(other events.Device) bool {
		return optional.OrZero(other.ParentGPUID) == d.GPUID
	})
	labels := dcgmLabels(node, d)

	for _, series := range all {
		if hasSlices && strings.HasPrefix(series.name, "DCGM_FI_DEV_FB_") {
			continue
		}
		s.send(series.desc, series.kind, series.value(d), labels)
	}

	if code := d.lastXIDOrZero(); code != nil {
		s.gauge(dcgmXID, *code, append(labels, strconv.FormatInt(int64(*code), 10), xidMessage(int64(*code)))...)
	}
}

func xidMessage(code int64) string {
	if code == 0 {
		return "No Error"
	}
	return health.MeaningOf(kernlog.Entry{Kind: kernlog.XID, Code: code}).What
}

// repeatsInstance reports whether an earlier slice is in the same GPU instance. dcgm-exporter's labels do not tell such
// slices apart, and two series with the same labels would fail the whole scrape.
func (node snapshot) repeatsInstance(d device) bool {
	if d.status.Instance == nil {
		return false
	}

	first := slices.IndexFunc(node.Devices, func(other events.Device) bool {
		instance := node.Cards[other.GPUID].Instance
		return instance != nil && instance.GPU == d.status.Instance.GPU && optional.OrZero(other.ParentGPUID) == optional.OrZero(d.ParentGPUID)
	})
	return node.Devices[first].GPUID != d.GPUID
}

// computeShare begins the name of a slice that has only a part of its GPU instance, as in 1c.3g.40gb.
var computeShare = regexp.MustCompile(`^\d+c\.`)

// dcgmLabels returns the values of dcgmLabelNames. A MIG slice has its card's labels, with its own instance and pod.
func dcgmLabels(node snapshot, d device) []string {
	pod := node.podOf(d)

	card := d
	var instance, profile string
	parent := slices.IndexFunc(node.Devices, func(other events.Device) bool { return other.GPUID == optional.OrZero(d.ParentGPUID) })
	if parent >= 0 {
		card = node.device(parent)
		instance = d.DeviceIdentifier
		if d.status.Instance != nil {
			instance = strconv.Itoa(d.status.Instance.GPU)
		}
		_, profile, _ = strings.Cut(optional.OrZero(d.Name), "MIG ")
		profile = computeShare.ReplaceAllString(profile, "")
	}

	file := string(card.Vendor) + card.indexLabel()
	if len(card.status.Files) > 0 {
		file = card.status.Files[0]
	}

	simulated := ""
	if node.Simulated {
		simulated = "true"
	}

	return []string{
		card.indexLabel(), card.DeviceIdentifier, dcgmBusID(card.PCIAddress), file, optional.OrZero(card.Name),
		node.Node, node.Node,
		pod.Pod, pod.Namespace, pod.Container,
		instance, profile,
		optional.OrZero(card.DriverVersion),
		simulated,
	}
}

// dcgmBusID writes a PCI address as dcgm-exporter does: in capitals, with eight digits for the domain.
func dcgmBusID(address *string) string {
	if address == nil {
		return ""
	}
	padding := max(0, len("00000000:00:00.0")-len(*address))
	return strings.ToUpper(strings.Repeat("0", padding) + *address)
}

// podOf returns the first pod that was given the device. A shared device thus has one series, which keeps sums right.
func (node snapshot) podOf(d device) owner.Owner {
	for _, a := range d.Allocations {
		if o := node.Owners[a.Workload]; o.Pod != "" {
			return o
		}
	}
	return owner.Owner{}
}
