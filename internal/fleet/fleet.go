// Package fleet turns events into a snapshot of the GPUs as they are now. It does no I/O and reads no clock.
//
// It holds the rules that every live decision shares. Imported, out-of-date and future-dated events are ignored.
// A silent node is stale rather than unchanged. One [Verdict] says whether a GPU may take new work, and whether its
// present work must leave.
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
	return []events.Type{events.TypeMeasurement, events.TypeFault, events.TypeGrant, events.TypeAction}
}

// Fleet is the snapshot. It is not safe for concurrent use.
// The Nodes and GPUs that it returns never change, and may be kept and shared.
type Fleet struct {
	nodes     map[string]*Node      // by name
	gpus      map[string]*GPU       // by id
	histories map[string]*history   // by GPU id
	reporters map[string]*reporters // by node name
	// emptiedNodes outlasts Forget, since such a node may be switched off for long.
	emptiedNodes map[string]bool
}

// Node is a machine at its latest measurement.
type Node struct {
	Name        string
	Measurement *events.Measurement
	GPUs        []*GPU
	// FreshUntil is three sampling intervals after the measurement, and at least 15 seconds.
	FreshUntil time.Time
	// Emptied says that the planner has freed the whole node, and that it still shows no work.
	Emptied bool

	// Conflict holds the latest measurement of each machine, while several use this name. It is nil otherwise.
	Conflict []*events.Measurement
	// Changing says that other GPUs had this name moments ago. They were replaced, or a conflict is about to show.
	Changing bool
	// parts are the measurements that Measurement joins: one, unless producers of different GPUs alternate.
	parts []*events.Measurement
}

// Fresh reports whether the node's readings can still be trusted.
func (n *Node) Fresh(now time.Time) bool { return !now.After(n.FreshUntil) }

// GPU is a device at its node's latest measurement.
type GPU struct {
	*events.Device
	Node      *Node
	Processes []*events.Process
	// Verdict is as of that measurement, and of the faults and drains since. Judge also allows for its age.
	Verdict
	// Overridden says that an operator has undrained the card, and that this still hides whatever fault it had.
	Overridden bool
	// HasSlices marks the parent of MIG slices.
	HasSlices bool
	// Emptied says that the planner has freed the GPU or its node, and that it still shows no work. It may take some.
	Emptied bool
}

// New returns an empty fleet.
func New() *Fleet {
	return &Fleet{
		nodes:     map[string]*Node{},
		gpus:      map[string]*GPU{},
		histories: map[string]*history{},
		reporters: map[string]*reporters{},

		emptiedNodes: map[string]bool{},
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
		return f.applyMeasurement(e, now)
	case *events.Fault:
		if !f.applyFault(e, now) {
			return nil
		}
		nodeName = e.Node
	case *events.Grant:
		if !f.applyGrant(e, now) {
			return nil
		}
		nodeName = e.Node
	case *events.Action:
		if !f.applyAction(e, now) {
			return nil
		}
		nodeName = e.Node
	case *events.Trend:
		f.applyTrend(e, now)
		return nil
	}

	// A Node never changes, so a change in its verdicts takes a new one.
	if node := f.nodes[nodeName]; node != nil {
		return f.replaceNode(nodeName)
	}
	return nil
}

func (f *Fleet) applyMeasurement(m *events.Measurement, now time.Time) *Node {
	previous := f.nodes[m.Node]
	if previous == nil && len(f.nodes) >= MaxNodes {
		return nil
	}
	if previous == nil {
		f.reporters[m.Node] = &reporters{}
	}
	if !f.reporters[m.Node].add(m) {
		return nil
	}

	for i := range m.Devices {
		device := &m.Devices[i]
		if gpu := f.gpus[device.GPUID]; gpu != nil && gpu.Node != previous {
			continue // It belongs to another node.
		}
		if h := f.historyToChange(device.GPUID, now); h != nil {
			h.report(ownHealth(m, device), device.MemoryUsed != nil, m.TimeUnixUS, m.SourceRun)
		}
	}
	return f.replaceNode(m.Node)
}

// ownHealth is a device's health, or nil for a MIG slice that only repeats its GPU's trouble. That GPU's verdict,
// which knows of its overrides and outages, then decides.
func ownHealth(m *events.Measurement, device *events.Device) *events.Health {
	if device.ParentGPUID == nil || device.Health == nil || healthy(*device.Health) {
		return device.Health
	}

	for i := range m.Devices {
		parent := &m.Devices[i]
		if parent.GPUID == *device.ParentGPUID && parent.Health != nil && *parent.Health == *device.Health {
			return nil
		}
	}
	return device.Health
}

// applyFault reports whether the event bears on its GPU's verdict.
func (f *Fleet) applyFault(e *events.Fault, now time.Time) bool {
	if !bearsOnVerdict(e) {
		return false
	}

	h := f.historyToChange(*e.GPUID, now)
	if h != nil {
		h.noteFault(e, now)
	}
	return h != nil
}

// applyTrend takes from a trend the health of the GPUs that no measurement has listed, as in a replay.
func (f *Fleet) applyTrend(e *events.Trend, now time.Time) {
	for i := range e.Series {
		series := &e.Series[i]
		if series.Workload != nil || f.gpus[series.GPUID] != nil {
			continue
		}
		if h := f.historyToChange(series.GPUID, now); h != nil && e.TimeUnixUS > h.reportedUS {
			h.report(series.Health, series.MemoryUsedBytes != nil, e.TimeUnixUS, "")
		}
	}
}

// replaceNode builds a node from its measurements and its GPUs' histories, in place of the node of that name.
func (f *Fleet) replaceNode(name string) *Node {
	f.remove(name)
	node := f.reporters[name].node()
	f.nodes[name] = node
	m := node.Measurement

	for i := range m.Devices {
		device := &m.Devices[i]
		if f.gpus[device.GPUID] != nil {
			continue // It is listed twice, or belongs to another node.
		}

		gpu := &GPU{Device: device, Node: node}
		node.GPUs = append(node.GPUs, gpu)
		f.gpus[gpu.GPUID] = gpu
	}

	for i := range m.Processes {
		process := &m.Processes[i]
		if gpu := f.gpus[process.GPUID]; gpu != nil && gpu.Node == node {
			gpu.Processes = append(gpu.Processes, process)
		}
	}

	node.FreshUntil = m.Time().Add(staleAge(m))
	f.judgeNode(node)
	f.markEmptied(node)
	return node
}

// parentOf returns the GPU of the same node that a MIG slice is part of, or nil.
func (f *Fleet) parentOf(gpu *GPU) *GPU {
	if gpu.ParentGPUID == nil {
		return nil
	}
	if parent := f.gpus[*gpu.ParentGPUID]; parent != nil && parent.Node == gpu.Node {
		return parent
	}
	return nil
}

// staleAge is how long a measurement stays fresh. The slowest sampling interval decides.
func staleAge(m *events.Measurement) time.Duration {
	age := minStaleAge
	for i := range m.Devices {
		if intervalMS := m.Devices[i].IntervalMS; intervalMS != nil {
			interval := time.Duration(min(*intervalMS, maxInterval.Milliseconds())) * time.Millisecond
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
// What an operator or the planner has said of a GPU stays.
func (f *Fleet) Forget(before time.Time) {
	for name, node := range f.nodes {
		if node.Measurement.Time().Before(before) {
			f.remove(name)
			delete(f.reporters, name)
		}
	}

	maps.DeleteFunc(f.histories, func(id string, h *history) bool {
		return h.touched.Before(before) && f.gpus[id] == nil && h.drain == nil && !h.overridden() && !h.emptied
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
