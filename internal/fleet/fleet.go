// Package fleet turns events into a snapshot of the GPUs as they are now. It does no I/O and reads no clock.
//
// It holds the rules that every live decision shares. Imported, out-of-date and future-dated events are ignored.
// A silent node is stale rather than unchanged. A hardware fault holds until the GPU recovers or an operator undrains it.
package fleet

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/gpuyard/gpuyard/libs/events"
)

const (
	// MaxSkew is how far ahead of our clock an event may be dated.
	MaxSkew = 30 * time.Second
	// WarmUp is how far back a service that has just started should read, to hear of every live node.
	WarmUp = 2 * time.Minute
	// MaxNodes bounds the snapshot. Measurements of further nodes are ignored until Forget has made room.
	MaxNodes = 50_000

	// A node is stale once it has been silent for staleIntervals of its sampling intervals, and at least minStaleAge.
	staleIntervals = 3
	minStaleAge    = 15 * time.Second
	maxInterval    = time.Hour // a longer interval counts as this
)

// Types lists the events that Apply uses.
func Types() []events.Type {
	return []events.Type{events.TypeMeasurement, events.TypeFault, events.TypeGrant}
}

// Fleet is the snapshot. It is not safe for concurrent use.
// The Nodes and GPUs that it returns never change, and may be kept and shared.
type Fleet struct {
	nodes  map[string]*Node      // by name
	gpus   map[string]*GPU       // by id
	faults map[string]faultState // by GPU id
}

// Node is a machine at its latest measurement.
type Node struct {
	Name        string
	Measurement *events.Measurement
	GPUs        []*GPU
	// FreshUntil is three sampling intervals after the measurement, and at least 15 seconds.
	FreshUntil time.Time
}

// Fresh reports whether the node's readings can still be trusted.
func (n *Node) Fresh(now time.Time) bool { return !now.After(n.FreshUntil) }

// GPU is a device at its node's latest measurement.
type GPU struct {
	*events.Device
	Node      *Node
	Processes []*events.Process
	// State is the device's own health, combined with its fault events and an operator's undrain.
	State events.Health
	// Fault is the hardware fault that keeps it out of service, if an event has reported one.
	Fault *events.Fault
	// HasSlices marks the parent of MIG slices.
	HasSlices bool
}

// Healthy reports whether the GPU may be given work. A throttled one may.
func (g *GPU) Healthy() bool { return healthy(g.State) }

// New returns an empty fleet.
func New() *Fleet {
	return &Fleet{
		nodes:  map[string]*Node{},
		gpus:   map[string]*GPU{},
		faults: map[string]faultState{},
	}
}

// Apply takes in an event, and returns the node that changed, or nil.
func (f *Fleet) Apply(e events.Event, now time.Time) *Node {
	if e.Head().Imported || e.Head().Time().After(now.Add(MaxSkew)) {
		return nil
	}

	var nodeName string
	switch e := e.(type) {
	case *events.Measurement:
		return f.applyMeasurement(e)
	case *events.Fault:
		if !f.applyFault(e, now) {
			return nil
		}
		nodeName = e.Node
	case *events.Grant:
		if e.Action != events.GrantUndrained {
			return nil
		}
		f.applyUndrain(e)
		nodeName = e.Node
	}

	// A Node never changes, so a change in its faults takes a new one.
	if node := f.nodes[nodeName]; node != nil {
		return f.replaceNode(node.Measurement)
	}
	return nil
}

func (f *Fleet) applyMeasurement(m *events.Measurement) *Node {
	previous := f.nodes[m.Node]
	if previous == nil && len(f.nodes) >= MaxNodes {
		return nil
	}
	if previous != nil && m.TimeUnixUS < previous.Measurement.TimeUnixUS {
		return nil
	}

	for i := range m.Devices {
		f.applyHealth(m, &m.Devices[i])
	}
	return f.replaceNode(m)
}

// replaceNode builds a node from a measurement and the remembered faults, in place of the node of that name.
func (f *Fleet) replaceNode(m *events.Measurement) *Node {
	f.remove(m.Node)
	node := &Node{Name: m.Node, Measurement: m}
	f.nodes[m.Node] = node

	for i := range m.Devices {
		device := &m.Devices[i]
		if f.gpus[device.GPUID] != nil {
			continue // It is listed twice, or belongs to another node.
		}

		remembered := f.faults[device.GPUID]
		gpu := &GPU{
			Device: device,
			Node:   node,
			State:  remembered.health(device.Health),
			Fault:  remembered.fault,
		}
		node.GPUs = append(node.GPUs, gpu)
		f.gpus[gpu.GPUID] = gpu
	}
	f.linkSlices(node)

	for i := range m.Processes {
		process := &m.Processes[i]
		if gpu := f.gpus[process.GPUID]; gpu != nil && gpu.Node == node {
			gpu.Processes = append(gpu.Processes, process)
		}
	}

	node.FreshUntil = m.Time().Add(staleAge(node.GPUs))
	return node
}

// linkSlices marks the parents of a node's MIG slices, and passes an unhealthy parent's state on to its slices.
func (f *Fleet) linkSlices(node *Node) {
	for _, gpu := range node.GPUs {
		if gpu.ParentGPUID == nil {
			continue
		}
		parent := f.gpus[*gpu.ParentGPUID]
		if parent == nil || parent.Node != node {
			continue
		}

		parent.HasSlices = true
		if !parent.Healthy() {
			gpu.State = parent.State
			gpu.Fault = parent.Fault
		}
	}
}

// staleAge is how long a measurement of these GPUs stays fresh. The slowest sampling interval decides.
func staleAge(gpus []*GPU) time.Duration {
	age := minStaleAge
	for _, gpu := range gpus {
		if gpu.IntervalMS != nil {
			interval := time.Duration(min(*gpu.IntervalMS, maxInterval.Milliseconds())) * time.Millisecond
			age = max(age, staleIntervals*interval)
		}
	}
	return age
}

func (f *Fleet) remove(name string) {
	if node := f.nodes[name]; node != nil {
		for _, gpu := range node.GPUs {
			delete(f.gpus, gpu.GPUID)
		}
		delete(f.nodes, name)
	}
}

// Forget drops the nodes that have been silent since before a time, and the faults of GPUs that are gone.
func (f *Fleet) Forget(before time.Time) {
	for name, node := range f.nodes {
		if node.Measurement.Time().Before(before) {
			f.remove(name)
		}
	}

	maps.DeleteFunc(f.faults, func(id string, state faultState) bool {
		return f.gpus[id] == nil && state.changedUS < before.UnixMicro()
	})
}

// Node returns a node, or nil.
func (f *Fleet) Node(name string) *Node { return f.nodes[name] }

// GPU returns a GPU, or nil.
func (f *Fleet) GPU(id string) *GPU { return f.gpus[id] }

// Nodes returns every node, stale ones too, sorted by name.
func (f *Fleet) Nodes() []*Node {
	return slices.SortedFunc(maps.Values(f.nodes), func(a, b *Node) int { return cmp.Compare(a.Name, b.Name) })
}
