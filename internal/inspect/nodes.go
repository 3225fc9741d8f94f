package inspect

import (
	"slices"
	"strings"
	"time"

	"github.com/gpuyard/gpuyard/internal/fleet"
	"github.com/gpuyard/gpuyard/internal/optional"
	"github.com/gpuyard/gpuyard/libs/events"
)

// maxDevices bounds the GPUs and slices of one node. Further ones are not inspected.
const maxDevices = 1024

// node is a machine at its latest measurement.
type node struct {
	*fleet.Node
	gpus []*gpu
	// wasLive says that one of its measurements was fresh when it arrived.
	wasLive bool
}

// gpu is a device at its latest measurement. Its verdict may be out of date, so ask the fleet for that.
type gpu struct {
	*fleet.GPU
	holdings []*holding
	others   others
	// holders counts the owners at the latest sample.
	holders float64
	// left holds the last owners to leave it, since a job that its card kills is gone before the fault is found.
	left []departure
	// ownersKnownUS is the last time at which its processes could be listed.
	ownersKnownUS int64
}

// tick is the time that one sample stands for.
type tick struct {
	timeUS int64
	length time.Duration
	// afterGap says that samples are missing before this one.
	afterGap bool
}

func (in *Inspector) applyMeasurement(m *events.Measurement, arrived time.Time) {
	if !isName(m.Node) {
		return
	}
	latest := in.fleet.Apply(m, arrived)
	if latest == nil {
		return
	}

	n := in.nodes[m.Node]
	switch {
	case n == nil:
		n = &node{}
		in.nodes[m.Node] = n
	case latest.Measurement.TimeUnixUS <= n.Measurement.TimeUnixUS && len(latest.GPUs) == len(n.GPUs):
		return // It is a repeat.
	case latest.Measurement.Simulated != n.Measurement.Simulated:
		in.dropGPUs(n, func(*gpu) bool { return true })
	}

	previous := n.Node
	n.Node = latest
	n.wasLive = n.wasLive || latest.Fresh(arrived)
	in.listGPUs(n)

	for _, g := range n.gpus {
		if g.Node == latest {
			in.sample(g, tickOf(g, previous))
		}
	}

	// A job's round may end only once all of its GPUs on this node are sampled.
	for _, g := range n.gpus {
		for _, h := range g.holdings {
			h.job.gang.endRoundIfDue(latest.Measurement.TimeUnixUS, in.rules)
		}
	}
}

// listGPUs makes the node's GPUs those of its latest measurement. One that lists none says nothing of them.
func (in *Inspector) listGPUs(n *node) {
	if len(n.GPUs) == 0 {
		return
	}

	for _, device := range n.GPUs[:min(len(n.GPUs), maxDevices)] {
		g := in.gpus[device.GPUID]
		if g == nil && isName(device.GPUID) {
			g = &gpu{GPU: device}
			in.gpus[device.GPUID] = g
			n.gpus = append(n.gpus, g)
		}
		if g != nil && g.Node.Name == n.Name {
			g.GPU = device
		}
	}
	in.dropGPUs(n, func(g *gpu) bool { return g.Node != n.Node })
}

func (in *Inspector) dropGPUs(n *node, gone func(*gpu) bool) {
	n.gpus = slices.DeleteFunc(n.gpus, func(g *gpu) bool {
		if !gone(g) {
			return false
		}

		in.dropHoldings(g, func(*holding) bool { return true })
		delete(in.gpus, g.GPUID)
		return true
	})
}

func (in *Inspector) dropNode(n *node) {
	in.dropGPUs(n, func(*gpu) bool { return true })
	delete(in.nodes, n.Name)
}

// tickOf gives a sample the time since the node's previous one, and no more than it claims to stand for.
func tickOf(g *gpu, previous *fleet.Node) tick {
	m := g.Node.Measurement
	if previous == nil || !previous.Fresh(m.Time()) {
		return tick{timeUS: m.TimeUnixUS, afterGap: true}
	}

	length := m.Time().Sub(previous.Measurement.Time())
	if ms := optional.OrZero(g.IntervalMS); ms > 0 && 2*ms < length.Milliseconds() {
		length = time.Duration(ms) * time.Millisecond
	}
	return tick{timeUS: m.TimeUnixUS, length: max(length, 0)}
}

// isRead reports whether the GPU answered. One that did not has no processes, whatever runs on it.
func (g *gpu) isRead() bool {
	if g.Health == nil {
		return true
	}
	return *g.Health == events.HealthOK || *g.Health == events.HealthThrottled ||
		(*g.Health == events.HealthFaulty && g.MemoryUsed != nil)
}

func (g *gpu) isCard() bool { return g.ParentGPUID == nil }

func (g *gpu) simulated() bool { return g.Node.Measurement.Simulated }

// cards lists a node's GPUs without their slices.
func (n *node) cards() []*gpu {
	return slices.DeleteFunc(slices.Clone(n.gpus), func(g *gpu) bool { return !g.isCard() })
}

// nodeNameOf takes the node out of <node>/<identifier>.
func nodeNameOf(gpuID string) string {
	name, _, _ := strings.Cut(gpuID, "/")
	return name
}

func idsOf(gpus []*gpu) []string {
	ids := make([]string, len(gpus))
	for i, g := range gpus {
		ids[i] = g.GPUID
	}
	return ids
}
