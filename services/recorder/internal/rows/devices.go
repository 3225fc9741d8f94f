package rows

import (
	"cmp"
	"slices"

	"github.com/gpuyard/gpuyard/libs/events"
)

// maxKnownDevices bounds the memory of stored devices. Forgetting one costs only an idle insert.
const maxKnownDevices = 1 << 18

// Device is a row of gpuyard_store.devices. Its JSON keys are the columns, and one left out is null.
type Device struct {
	Key         int64     `json:"key"`
	Node        cleanText `json:"node"`
	GPUID       cleanText `json:"gpu_id"`
	ParentGPUID cleanText `json:"parent_gpu_id,omitempty"`
	Vendor      cleanText `json:"vendor,omitempty"`
	DeviceIndex *int64    `json:"device_index,omitempty"`
	GPUName     cleanText `json:"gpu_name,omitempty"`
	PCIAddress  cleanText `json:"pci_address,omitempty"`
	Simulated   bool      `json:"simulated"`
	Imported    bool      `json:"imported"`
}

type deviceSet struct {
	known map[int64]struct{} // stored, or in fresh
	fresh []Device
}

// NewDevices returns the devices that this batch is the first to name, in the order of their keys.
// If they are not stored after all, the caller must call Forget.
func (b *Batch) NewDevices() []Device {
	slices.SortFunc(b.devices.fresh, func(x, y Device) int { return cmp.Compare(x.Key, y.Key) })
	return b.devices.fresh
}

// Forget makes every device new again.
func (b *Batch) Forget() { b.devices.known = nil }

func (b *Batch) deviceKey(m *events.Measurement, d *events.Device) int64 {
	parent, model, address := value(d.ParentGPUID), value(d.Name), value(d.PCIAddress)
	key := b.key.sum(d.DeviceIndex, m.Simulated, m.Imported, m.Node, d.GPUID, parent, string(d.Vendor), model, address)
	set := &b.devices
	if _, known := set.known[key]; known {
		return key
	}
	if set.known == nil || len(set.known) >= maxKnownDevices {
		set.known = map[int64]struct{}{}
	}
	set.known[key] = struct{}{}
	set.fresh = append(set.fresh, Device{
		Key: key, Node: cleanText(m.Node), GPUID: cleanText(d.GPUID), ParentGPUID: cleanText(parent),
		Vendor: cleanText(d.Vendor), DeviceIndex: d.DeviceIndex, GPUName: cleanText(model), PCIAddress: cleanText(address),
		Simulated: m.Simulated, Imported: m.Imported,
	})
	return key
}
