package decide

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gpuyard/gpuyard/internal/fleet"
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
	name    string
	version uint64
	seen    *fleet.Node // nil until it is measured
	arrived time.Time   // when that measurement came, by our clock
	lastEnd time.Time   // when a grant last ended
	gpus    []gpu
}

type gpu struct {
	*fleet.GPU
	offer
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

func (n *node) fresh(now time.Time) bool { return n.seen != nil && n.seen.Fresh(now) }

func (n *node) simulated() bool { return n.seen != nil && n.seen.Measurement.Simulated }

func (b *Book) search(name string) int {
	at, _ := slices.BinarySearchFunc(b.sorted, name, func(n *node, name string) int { return cmp.Compare(n.name, name) })
	return at
}

// account works out what each of n's GPUs offers.
func (b *Book) account(n *node) {
	if n.seen == nil {
		return
	}
	best := bound{leastFree: math.MaxInt64, leastLoad: math.Inf(1), staleAtUS: n.seen.FreshUntil.UnixMicro()}
	n.gpus = n.gpus[:0]
	for _, d := range n.seen.GPUs {
		g := n.weigh(d, b.settings.HeadroomBytes)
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
func (n *node) weigh(d *fleet.GPU, headroom int64) gpu {
	g := gpu{GPU: d, closed: n.closure(d), offer: offer{load: startingLoad}}
	if t := d.MemoryTotalBytes; t != nil && *t <= maxDeviceBytes && !d.HasSlices {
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
		used, seen := use(d, c.GrantID)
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
	if n.seen.Measurement.Time().After(n.lastEnd) { // else the use that it shows may have ended since
		g.reachable -= max(0, int64(*d.MemoryUsed)-useUnderGrants(d)-unseen)
	}
	return g
}

// use returns the memory that a grant's processes hold on a GPU, and whether it has any there.
func use(d *fleet.GPU, grantID string) (bytes int64, seen bool) {
	for _, p := range d.Processes {
		if p.GrantID != nil && *p.GrantID == grantID {
			bytes, seen = min(bytes+memoryOf(p), maxDeviceBytes), true
		}
	}
	return bytes, seen
}

func useUnderGrants(d *fleet.GPU) (bytes int64) {
	for _, p := range d.Processes {
		if p.GrantID != nil {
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
func (n *node) closure(d *fleet.GPU) string {
	if why := n.withheld(d); why != "" {
		return why
	}
	if d.ParentGPUID != nil {
		i := slices.IndexFunc(n.seen.GPUs, func(g *fleet.GPU) bool { return g.GPUID == *d.ParentGPUID })
		if i >= 0 && n.withheld(n.seen.GPUs[i]) != "" {
			return "its GPU is " + n.withheld(n.seen.GPUs[i])
		}
	}
	switch {
	case !d.Healthy() && d.Fault != nil && d.Fault.Code != nil:
		return fmt.Sprintf("%s (%s %d)", d.State, d.Fault.Kind, *d.Fault.Code)
	case !d.Healthy():
		return string(d.State)
	case d.HasSlices:
		return "split into MIG slices"
	case d.MemoryUsed == nil || d.MemoryTotalBytes == nil || *d.MemoryTotalBytes > maxDeviceBytes:
		return "its memory is unknown"
	}
	return ""
}

// withheld says whether an operator or another scheduler has taken the device.
func (n *node) withheld(d *fleet.GPU) string {
	if drain := n.drain(d.GPUID); drain != nil {
		return "drained by " + drain.UserName + " (" + cmp.Or(drain.Reason, "no reason given") + ")"
	}
	for _, a := range d.Allocations {
		if a.Source == "kubernetes" || a.Source == "slurm" {
			return "given to " + a.Workload
		}
	}
	for _, p := range d.Processes { // where allocations cannot be read, a process gives them away
		if w := p.Workload; d.Allocations == nil && w != nil && (strings.HasPrefix(*w, "k8s:") || strings.HasPrefix(*w, "slurm:")) {
			return "given to " + *w
		}
	}
	return ""
}

// gpu returns one of the node's measured GPUs, or nil.
func (n *node) gpu(gpuID string) *gpu {
	if i := slices.IndexFunc(n.gpus, func(g gpu) bool { return g.GPUID == gpuID }); i >= 0 {
		return &n.gpus[i]
	}
	return nil
}

// calls says whether name is the device's id, or <node>/<index>.
func (n *node) calls(d *fleet.GPU, name string) bool {
	return name == d.GPUID || d.DeviceIndex != nil && d.ParentGPUID == nil && name == n.name+"/"+strconv.FormatInt(*d.DeviceIndex, 10)
}

// address says how a job reaches the device.
func (n *node) address(d *fleet.GPU) grants.GPU {
	g := grants.GPU{GPUID: d.GPUID, Vendor: d.Vendor, DeviceIdentifier: d.DeviceIdentifier, DeviceIndex: d.DeviceIndex}
	for _, other := range n.seen.GPUs {
		if other.Vendor == d.Vendor && other.ParentGPUID == nil && busOrder(other.Device, d.Device) < 0 {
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
