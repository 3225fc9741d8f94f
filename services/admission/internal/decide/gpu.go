package decide

import (
	"math"
	"slices"
	"strings"

	"github.com/gpuyard/gpuyard/internal/fleet"
)

const (
	// assumedLoad is the utilisation, in percent, that a grant counts for until its processes are measured.
	// A GPU that reports no utilisation counts for as much.
	assumedLoad = 50
	// maxDeviceBytes keeps sums of sizes far from overflow.
	maxDeviceBytes = 1 << 48
)

// gpu is a measured device, and what it can give to requests.
type gpu struct {
	*fleet.GPU
	availability
	whyClosed string // why it takes no grants; empty if it does
	whyTaken  string // why it takes no further job, though it is open
	capacity  int64  // the total less headroom; 0 if that is unknown
	// attainable is what would be free if every grant ended. Other use may stay for ever.
	attainable int64
	// attainableWhole says that it would then also be unused.
	attainableWhole bool
	tier            float64 // a higher one is filled later
}

// availability is the part of a GPU that a simulation of the queue changes and puts back.
type availability struct {
	free     int64   // bytes; 0 if the GPU is closed
	load     float64 // percent
	unused   bool    // it has no grant, and no more than fleet.IdleBytes of other use
	heldBack bool    // an earlier waiter needs it
}

// nodeBound holds the extremes over a node's open GPUs. A search opens the node only if these could win.
type nodeBound struct {
	mostFree       int64
	leastFree      int64
	mostAttainable int64
	leastLoad      float64
	leastTier      float64
	staleAtUS      int64
}

func (g *gpu) open() bool { return g.whyClosed == "" }

// refreshGPUs works out n's GPUs and its bound again, after a change to its entry or its measurement.
func (s *State) refreshGPUs(n *node) {
	if n.latest == nil {
		return
	}

	bound := nodeBound{
		leastFree: math.MaxInt64,
		leastLoad: math.Inf(1),
		leastTier: tierEmptiedNode,
		staleAtUS: n.latest.FreshUntil.UnixMicro(),
	}
	n.gpus = n.gpus[:0]
	for _, device := range n.latest.GPUs {
		g := n.assess(device, s.settings.HeadroomBytes)
		g.tier = n.tierOf(&g)
		n.gpus = append(n.gpus, g)
		if g.open() {
			bound.mostFree = max(bound.mostFree, g.free)
			bound.leastFree = min(bound.leastFree, g.free)
			bound.mostAttainable = max(bound.mostAttainable, g.attainable)
			bound.leastLoad = min(bound.leastLoad, g.load)
			bound.leastTier = min(bound.leastTier, g.tier)
		}
	}

	s.bounds[s.indexOf(n.name)] = bound
}

// assess works out what a device can give. Free memory is the total, less headroom, less the device's use outside
// grants, less the greater of granted and used for each grant.
func (n *node) assess(device *fleet.GPU, headroom int64) gpu {
	g := gpu{
		GPU:          device,
		availability: availability{load: assumedLoad},
		whyClosed:    n.whyClosed(device),
	}
	if total := device.MemoryTotalBytes; total != nil && *total <= maxDeviceBytes && !device.HasSlices {
		g.capacity = max(0, *total-headroom)
	}
	if !g.open() {
		return g
	}
	if device.ComputeUtilization != nil {
		g.load = float64(*device.ComputeUtilization)
	}

	u := n.useOf(device)
	holding := n.grantsOn(device.GPUID)
	g.load += assumedLoad * float64(u.unstarted)
	g.unused = len(holding) == 0 && looksUnused(device, u.outside, anyProcess)
	if !slices.ContainsFunc(holding, func(c *Claim) bool { return c.Whole }) {
		g.free = max(0, g.capacity-u.outside-u.reserved)
	}

	g.attainable = g.capacity - u.lasting
	g.attainableWhole = looksUnused(device, u.lasting, hasNoGrant)
	if device.SharedMemory && !device.ProcessesKnown() && len(holding) > 0 {
		g.attainableWhole = true // Its utilisation may be that of its jobs.
	}

	if device.Exclusive() {
		g.limitToOneJob(len(holding) > 0, u)
	}
	return g
}

// limitToOneJob leaves nothing free on a GPU in an exclusive compute mode, once it has a grant or a process.
// The GPU stays open, so that a waiter can hold it back.
func (g *gpu) limitToOneJob(granted bool, u use) {
	switch {
	case granted:
		g.whyTaken = "in exclusive compute mode, and granted to a job"
	case g.Occupied:
		g.whyTaken = g.Closed
	default:
		return
	}

	g.free = 0
	g.unused = false
	if hasLastingProcess(g.GPU, u) {
		g.attainable = 0
	}
}

// whyClosed says why a device takes no grants, or returns "" if it does.
func (n *node) whyClosed(device *fleet.GPU) string {
	if !device.Open() && !device.Occupied {
		return device.Closed
	}
	if why := n.whyWithheld(device); why != "" {
		return why
	}
	if parent := n.parentOf(device); parent != nil {
		if why := n.whyWithheld(parent); why != "" {
			return "its GPU is " + why
		}
	}

	switch {
	case device.HasSlices:
		return "split into MIG slices"
	case device.MemoryUsed == nil || device.MemoryTotalBytes == nil || *device.MemoryTotalBytes > maxDeviceBytes:
		return "its memory is unknown"
	}
	return ""
}

// parentOf returns the GPU that a MIG slice is part of, or nil.
func (n *node) parentOf(device *fleet.GPU) *fleet.GPU {
	if device.ParentGPUID == nil {
		return nil
	}
	if i := slices.IndexFunc(n.latest.GPUs, func(g *fleet.GPU) bool { return g.GPUID == *device.ParentGPUID }); i >= 0 {
		return n.latest.GPUs[i]
	}
	return nil
}

// whyWithheld says how another scheduler has taken the device, or returns "" if none has.
func (n *node) whyWithheld(device *fleet.GPU) string {
	for _, allocation := range device.Allocations {
		if allocation.Source == "kubernetes" || allocation.Source == "slurm" {
			return "given to " + allocation.Workload
		}
	}

	// PBS has no allocations that the producer can read.
	for _, p := range device.Processes {
		if p.Workload != nil && strings.HasPrefix(*p.Workload, "pbs:") {
			return "given to " + *p.Workload
		}
	}

	// Where allocations cannot be read, a scheduler's process shows that it has the device.
	if device.Allocations == nil {
		for _, p := range device.Processes {
			if p.Workload != nil && (strings.HasPrefix(*p.Workload, "k8s:") || strings.HasPrefix(*p.Workload, "slurm:")) {
				return "given to " + *p.Workload
			}
		}
	}
	return ""
}
