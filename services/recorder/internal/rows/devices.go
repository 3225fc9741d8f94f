package rows

import (
	"cmp"
	"maps"
	"slices"
	"strconv"

	"github.com/gpuyard/gpuyard/internal/optional"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/recorder/internal/pgcopy"
)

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

	DriverVersion string
	Integrated    bool
	SharedMemory  bool
}

// NewDevices returns the batch's devices that are not known to be stored, in the order of their keys, as an array
// for each column of the table. It returns nil if there are none. The result holds until the next such call.
func (b *Batch) NewDevices() [][]byte {
	if len(b.devices) == 0 {
		return nil
	}

	all := slices.SortedFunc(maps.Values(b.devices), func(x, y device) int { return cmp.Compare(x.Key, y.Key) })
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
	pgcopy.Texts(w, "driver_version", all, func(d *device) *string { return orNull(&d.DriverVersion) })
	pgcopy.Bools(w, "integrated", all, func(d *device) *bool { return &d.Integrated })
	pgcopy.Bools(w, "shared_memory", all, func(d *device) *bool { return &d.SharedMemory })
	return w.Fields()
}

// deviceKey returns a device's key, and adds the device to the batch unless it is known to be stored.
func (b *Batch) deviceKey(m *events.Measurement, d *events.Device) int64 {
	parent := optional.OrZero(d.ParentGPUID)
	model := optional.OrZero(d.Name)
	address := optional.OrZero(d.PCIAddress)
	driver := optional.OrZero(d.DriverVersion)

	// A device that says none of the last three keeps the key that the first release gave it.
	names := []string{m.Node, d.GPUID, parent, string(d.Vendor), model, address,
		driver, strconv.FormatBool(d.Integrated), strconv.FormatBool(d.SharedMemory)}
	if driver == "" && !d.Integrated && !d.SharedMemory {
		names = names[:len(names)-3]
	}
	key := b.hasher.sum(d.DeviceIndex, m.Simulated, m.Imported, names...)

	if b.memory.hasDevice(key) {
		return key
	}

	b.devices[key] = device{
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

		DriverVersion: driver,
		Integrated:    d.Integrated,
		SharedMemory:  d.SharedMemory,
	}
	return key
}
