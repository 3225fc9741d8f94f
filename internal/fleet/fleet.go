// Package fleet turns events into a snapshot of the GPUs as they are now. It does no I/O and reads no clock.
//
// It holds the rules that every live decision shares: imported, out-of-date and future-dated events are ignored, a silent
// node is stale rather than unchanged, and a hardware fault holds until something lifts it.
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

	staleTicks  = 3
	minStaleAge = 15 * time.Second
)

// Types lists the events that Apply uses.
func Types() []events.Type {
	return []events.Type{events.TypeMeasurement, events.TypeFault, events.TypeGrant}
}

// Fleet is not safe for concurrent use. The Nodes and GPUs that it returns never change, and may be kept and shared.
type Fleet struct {
	nodes  map[string]*Node
	gpus   map[string]*GPU
	faults map[string]latch // by GPU
}

// Node is a machine at its latest tick.
type Node struct {
	Name        string
	Measurement *events.Measurement
	GPUs        []*GPU
	// FreshUntil is three intervals after the tick, and at least 15 seconds.
	FreshUntil time.Time
}

// Fresh reports whether the node's readings can still be trusted.
func (n *Node) Fresh(now time.Time) bool { return !now.After(n.FreshUntil) }

// GPU is a device at its node's latest tick.
type GPU struct {
	*events.Device
	Node      *Node
	Processes []*events.Process
	// State is the device's own health, combined with the faults heard of it and an operator's undrain.
	State events.Health
	// Fault is the hardware fault that keeps it out of service, if that was heard.
	Fault *events.Fault
	// HasSlices marks the parent of MIG slices.
	HasSlices bool
}

// Healthy reports whether the GPU may be given work. A throttled one may.
func (g *GPU) Healthy() bool { return g.State == events.HealthOK || g.State == events.HealthThrottled }

// New returns an empty fleet.
func New() *Fleet {
	return &Fleet{nodes: map[string]*Node{}, gpus: map[string]*GPU{}, faults: map[string]latch{}}
}

// Apply takes in an event, and returns the node that changed, or nil.
func (f *Fleet) Apply(e events.Event, now time.Time) *Node {
	if e.Head().Imported || e.Head().Time().After(now.Add(MaxSkew)) {
		return nil
	}
	var name string
	switch e := e.(type) {
	case *events.Measurement:
		return f.measure(e)
	case *events.Fault:
		if !f.fault(e, now) {
			return nil
		}
		name = e.Node
	case *events.Grant:
		if e.Action != events.GrantUndrained {
			return nil
		}
		f.undrain(e)
		name = e.Node
	}
	if node := f.nodes[name]; node != nil {
		return f.build(node.Measurement)
	}
	return nil
}

func (f *Fleet) measure(m *events.Measurement) *Node {
	previous := f.nodes[m.Node]
	if previous == nil && len(f.nodes) >= MaxNodes || previous != nil && m.TimeUnixUS < previous.Measurement.TimeUnixUS {
		return nil
	}
	for i := range m.Devices {
		f.observe(m, &m.Devices[i])
	}
	return f.build(m)
}

func (f *Fleet) build(m *events.Measurement) *Node {
	f.remove(m.Node)
	node, staleAge := &Node{Name: m.Node, Measurement: m}, minStaleAge
	for i := range m.Devices {
		gpu := &GPU{Device: &m.Devices[i], Node: node}
		if f.gpus[gpu.GPUID] != nil { // listed twice, or another node's
			continue
		}
		gpu.State, gpu.Fault = f.faults[gpu.GPUID].state(gpu.Health)
		node.GPUs, f.gpus[gpu.GPUID] = append(node.GPUs, gpu), gpu
		if gpu.IntervalMS != nil {
			staleAge = max(staleAge, staleTicks*time.Duration(min(*gpu.IntervalMS, time.Hour.Milliseconds()))*time.Millisecond)
		}
	}
	for _, gpu := range node.GPUs {
		if gpu.ParentGPUID == nil {
			continue
		}
		if parent := f.gpus[*gpu.ParentGPUID]; parent != nil && parent.Node == node {
			if parent.HasSlices = true; !parent.Healthy() {
				gpu.State, gpu.Fault = parent.State, parent.Fault
			}
		}
	}
	for i := range m.Processes {
		if gpu := f.gpus[m.Processes[i].GPUID]; gpu != nil && gpu.Node == node {
			gpu.Processes = append(gpu.Processes, &m.Processes[i])
		}
	}
	node.FreshUntil, f.nodes[m.Node] = m.Time().Add(staleAge), node
	return node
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
	maps.DeleteFunc(f.faults, func(id string, l latch) bool { return f.gpus[id] == nil && l.changedUS < before.UnixMicro() })
}

// Node returns a node, or nil.
func (f *Fleet) Node(name string) *Node { return f.nodes[name] }

// GPU returns a GPU, or nil.
func (f *Fleet) GPU(id string) *GPU { return f.gpus[id] }

// Nodes returns every node, stale ones too, by name.
func (f *Fleet) Nodes() []*Node {
	return slices.SortedFunc(maps.Values(f.nodes), func(a, b *Node) int { return cmp.Compare(a.Name, b.Name) })
}
