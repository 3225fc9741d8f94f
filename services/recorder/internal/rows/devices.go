package rows

import (
	"cmp"
	"maps"
	"slices"

	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/recorder/internal/pgcopy"
)

// maxKnownDevices bounds how many stored devices a batch remembers. Forgetting one costs only a needless insert.
const maxKnownDevices = 1 << 18

// device is a row of gpuyard_store.devices. An empty text is null.
type device struct {
	Key         int64
	Node        string
	GPUID       string
	ParentGPUID string
	Vendor      string
	GPUName     string
	PCIAddress  string
	DeviceIndex *int64
	Simulated   bool
	Imported    bool
}

// deviceSet tracks which devices the database has, by their keys.
type deviceSet struct {
	stored map[int64]struct{} // those that earlier batches committed
	fresh  map[int64]device   // those that this batch must bring
}

// NewDevices returns the batch's devices that are not known to be stored, in the order of their keys, as an array
// for each column of the table. It returns nil if there are none. The result holds until the next such call.
func (b *Batch) NewDevices() [][]byte {
	if len(b.devices.fresh) == 0 {
		return nil
	}

	all := slices.SortedFunc(maps.Values(b.devices.fresh), func(x, y device) int { return cmp.Compare(x.Key, y.Key) })
	w := b.beginArrays()
	pgcopy.Ints(w, "key", all, func(d *device) *int64 { return &d.Key })
	pgcopy.Texts(w, "node", all, func(d *device) *string { return &d.Node })
	pgcopy.Texts(w, "gpu_id", all, func(d *device) *string { return &d.GPUID })
	pgcopy.Texts(w, "parent_gpu_id", all, func(d *device) *string { return orNull(&d.ParentGPUID) })
	pgcopy.Texts(w, "vendor", all, func(d *device) *string { return orNull(&d.Vendor) })
	pgcopy.Ints(w, "device_index", all, func(d *device) *int64 { return d.DeviceIndex })
	pgcopy.Texts(w, "gpu_name", all, func(d *device) *string { return orNull(&d.GPUName) })
	pgcopy.Texts(w, "pci_address", all, func(d *device) *string { return orNull(&d.PCIAddress) })
	pgcopy.Bools(w, "simulated", all, func(d *device) *bool { return &d.Simulated })
	pgcopy.Bools(w, "imported", all, func(d *device) *bool { return &d.Imported })
	return w.Fields()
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

// deviceKey returns a device's key, and adds the device to the batch unless it is known to be stored.
func (b *Batch) deviceKey(m *events.Measurement, d *events.Device) int64 {
	parent := value(d.ParentGPUID)
	model := value(d.Name)
	address := value(d.PCIAddress)
	key := b.hasher.sum(d.DeviceIndex, m.Simulated, m.Imported, m.Node, d.GPUID, parent, string(d.Vendor), model, address)

	set := &b.devices
	if _, stored := set.stored[key]; stored {
		return key
	}

	if set.fresh == nil {
		set.fresh = map[int64]device{}
	}
	set.fresh[key] = device{
		Key:         key,
		Node:        m.Node,
		GPUID:       d.GPUID,
		ParentGPUID: parent,
		Vendor:      string(d.Vendor),
		GPUName:     model,
		PCIAddress:  address,
		DeviceIndex: d.DeviceIndex,
		Simulated:   m.Simulated,
		Imported:    m.Imported,
	}
	return key
}
