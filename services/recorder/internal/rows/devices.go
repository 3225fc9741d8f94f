package rows

import (
	"cmp"
	"maps"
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
	stored map[int64]struct{}
	fresh  map[int64]*Device
}

// NewDevices returns the batch's devices that are not known to be stored, in the order of their keys.
func (b *Batch) NewDevices() []*Device {
	return slices.SortedFunc(maps.Values(b.devices.fresh), func(x, y *Device) int { return cmp.Compare(x.Key, y.Key) })
}

// Stored says that the batch has committed, so that later ones need not bring its devices.
func (b *Batch) Stored() {
	set := &b.devices
	if set.stored == nil || len(set.stored) >= maxKnownDevices {
		set.stored = map[int64]struct{}{}
	}
	for key := range set.fresh {
		set.stored[key] = struct{}{}
	}
	set.fresh = nil
}

// Forget makes every device new again, for events added from now on.
func (b *Batch) Forget() { b.devices.stored = nil }

func (b *Batch) deviceKey(m *events.Measurement, d *events.Device) int64 {
	parent, model, address := value(d.ParentGPUID), value(d.Name), value(d.PCIAddress)
	key := b.key.sum(d.DeviceIndex, m.Simulated, m.Imported, m.Node, d.GPUID, parent, string(d.Vendor), model, address)
	set := &b.devices
	if _, stored := set.stored[key]; stored || set.fresh[key] != nil {
		return key
	}
	if set.fresh == nil {
		set.fresh = map[int64]*Device{}
	}
	set.fresh[key] = &Device{
		Key: key, Node: cleanText(m.Node), GPUID: cleanText(d.GPUID), ParentGPUID: cleanText(parent),
		Vendor: cleanText(d.Vendor), DeviceIndex: d.DeviceIndex, GPUName: cleanText(model), PCIAddress: cleanText(address),
		Simulated: m.Simulated, Imported: m.Imported,
	}
	return key
}
