package decide

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/gpuyard/gpuyard/libs/client/grants"
	"github.com/gpuyard/gpuyard/libs/events"
)

const (
	// idleBytes is the use, such as a display server's, that still leaves a GPU counting as unused.
	idleBytes = 512 << 20
	// startingLoad is the utilisation, in percent, that a grant counts for until its processes show.
	// A GPU that reports no utilisation counts for as much.
	startingLoad = 50
	// maxDeviceBytes keeps sums of sizes far from overflow.
	maxDeviceBytes = 1 << 48
)

// node is an entry, with what the node's latest measurement makes of it.
type node struct {
	Entry
	name        string
	version     uint64
	measurement *events.Measurement
	staleAt     time.Time
	lastEnd     time.Time // when a grant last ended
	gpus        []gpu
}

type gpu struct {
	offer
	device   *events.Device
	closed   string // why it takes no grants; empty if it does
	capacity int64  // the total less headroom; 0 if it is unknown
	// reachable is what would be free if every grant ended. Other use may stay for ever.
	reachable int64
}

// offer is the part of a GPU that a rehearsal of the queue changes.
type offer struct {
	free     int64 // 0 if the GPU is closed
	load     float64
	unshared bool // it has no grant and no other use to speak of
	heldBack bool // an earlier waiter needs it
}

// bound is the best that a node's GPUs offer. A search reads only these, until one could win.
type bound struct {
	mostFree, leastFree, mostReachable int64
	leastLoad                          float64
	staleAtUS                          int64
}

func (n *node) fresh(now time.Time) bool { return now.Before(n.staleAt) }

func (n *node) simulated() bool { return n.measurement != nil && n.measurement.Simulated }

func (b *Book) search(name string) int {
	at, _ := slices.BinarySearchFunc(b.sorted, name, func(n *node, name string) int { return cmp.Compare(n.name, name) })
	return at
}

// account works out what each of n's GPUs offers.
func (b *Book) account(n *node) {
	if n.measurement == nil {
		return
	}
	best := bound{leastFree: math.MaxInt64, leastLoad: math.Inf(1), staleAtUS: n.staleAt.UnixMicro()}
	n.gpus = n.gpus[:0]
	for i := range n.measurement.Devices {
		g := n.weigh(&n.measurement.Devices[i], b.settings.HeadroomBytes)
		n.gpus = append(n.gpus, g)
		if g.closed == "" {
			best.mostFree, best.leastFree = max(best.mostFree, g.free), min(best.leastFree, g.free)
			best.mostReachable, best.leastLoad = max(best.mostReachable, g.reachable), min(best.leastLoad, g.load)
		}
	}
	b.bounds[b.search(n.name)] = best
}

// weigh applies the rule: free memory is the total, less headroom, less the device's use outside
// grants, less the greater of granted and used for each grant.
func (n *node) weigh(d *events.Device, headroom int64) gpu {
	g := gpu{device: d, closed: n.closure(d), offer: offer{load: startingLoad}}
	if t := d.MemoryTotalBytes; t != nil && *t <= maxDeviceBytes && !n.sliced(d) {
		g.capacity = max(0, *t-headroom)
	}
	if g.closed != "" {
		return g
	}
	if d.ComputeUtilization != nil {
		g.load = float64(*d.ComputeUtilization)
	}
	outside, reserved, unseen, whole := int64(*d.MemoryUsed), int64(0), int64(0), false
	for _, c := range n.Grants {
		if !c.holds(d.GPUID) {
			continue
		}
		used, seen := n.use(c.GrantID, d.GPUID)
		outside, reserved, whole = outside-used, reserved+max(c.Bytes, used), whole || c.Whole
		if !seen {
			g.load, unseen = g.load+startingLoad, unseen+c.Bytes
		}
	}
	if !whole {
		g.free = max(0, g.capacity-max(0, outside)-reserved)
	}
	g.unshared = reserved == 0 && outside <= idleBytes
	g.reachable = g.capacity
	if n.measurement.Time().After(n.lastEnd) { // else the use that it shows may have ended since
		g.reachable -= max(0, int64(*d.MemoryUsed)-n.useUnderGrants(d.GPUID)-unseen)
	}
	return g
}

// use returns the memory that a grant's processes hold on a GPU, and whether it has any there.
func (n *node) use(grantID, gpuID string) (bytes int64, seen bool) {
	for i := range n.measurement.Processes {
		if p := &n.measurement.Processes[i]; p.GrantID != nil && *p.GrantID == grantID && p.GPUID == gpuID {
			bytes, seen = min(bytes+memoryOf(p), maxDeviceBytes), true
		}
	}
	return bytes, seen
}

func (n *node) useUnderGrants(gpuID string) (bytes int64) {
	for i := range n.measurement.Processes {
		if p := &n.measurement.Processes[i]; p.GrantID != nil && p.GPUID == gpuID {
			bytes = min(bytes+memoryOf(p), maxDeviceBytes)
		}
	}
	return bytes
}

// memoryOf gives 0 for a process of unknown size, which leaves its memory counted as use outside grants.
func memoryOf(p *events.Process) int64 {
	if p.MemoryUsed == nil {
		return 0
	}
	return int64(*p.MemoryUsed)
}

// closure says why a device takes no grants, or nothing if it does.
func (n *node) closure(d *events.Device) string {
	if why := n.outOfService(d); why != "" {
		return why
	}
	if d.ParentGPUID != nil {
		if parent := n.device(*d.ParentGPUID); parent != nil && n.outOfService(parent) != "" {
			return "its GPU is " + n.outOfService(parent)
		}
	}
	switch {
	case n.sliced(d):
		return "split into MIG slices"
	case d.MemoryUsed == nil || d.MemoryTotalBytes == nil || *d.MemoryTotalBytes > maxDeviceBytes:
		return "its memory is unknown"
	}
	return ""
}

func (n *node) outOfService(d *events.Device) string {
	if drain := n.drain(d.GPUID); drain != nil {
		return describeDrain(drain)
	}
	switch {
	case d.Health == nil:
		return "of unknown health"
	case *d.Health == events.HealthFaulty && n.masked(d.GPUID):
	case *d.Health != events.HealthOK && *d.Health != events.HealthThrottled:
		return string(*d.Health)
	}
	for _, a := range d.Allocations {
		if a.Source == "kubernetes" || a.Source == "slurm" {
			return "given to " + a.Workload
		}
	}
	return ""
}

func (n *node) device(gpuID string) *events.Device {
	for i := range n.measurement.Devices {
		if d := &n.measurement.Devices[i]; d.GPUID == gpuID {
			return d
		}
	}
	return nil
}

func (n *node) sliced(d *events.Device) bool {
	for i := range n.measurement.Devices {
		if parent := n.measurement.Devices[i].ParentGPUID; parent != nil && *parent == d.GPUID {
			return true
		}
	}
	return false
}

// address says how a job reaches the device.
func (n *node) address(d *events.Device) grants.GPU {
	g := grants.GPU{GPUID: d.GPUID, Vendor: d.Vendor, DeviceIdentifier: d.DeviceIdentifier, DeviceIndex: d.DeviceIndex}
	for i := range n.measurement.Devices {
		if other := &n.measurement.Devices[i]; other.Vendor == d.Vendor && other.ParentGPUID == nil && busOrder(other, d) < 0 {
			g.VendorIndex++
		}
	}
	return g
}

func busOrder(a, b *events.Device) int {
	switch {
	case a.PCIAddress != nil && b.PCIAddress != nil:
		return strings.Compare(*a.PCIAddress, *b.PCIAddress)
	case a.DeviceIndex != nil && b.DeviceIndex != nil:
		return cmp.Compare(*a.DeviceIndex, *b.DeviceIndex)
	}
	return strings.Compare(a.GPUID, b.GPUID)
}
