package inspect

import (
	"maps"
	"math"
	"slices"
	"time"

	"github.com/gpuyard/gpuyard/internal/optional"
	"github.com/gpuyard/gpuyard/libs/events"
)

const (
	// StateStale is the state of a card that was well when it was last measured, which is too long ago.
	StateStale = "stale"
	// smallestSlice is the part of a GPU that a MIG slice counts as where memory cannot say.
	smallestSlice = 1.0 / 7
)

// Status is the fleet at one time.
type Status struct {
	Nodes     []NodeStatus
	GPUs      []GPUStatus
	Workloads []WorkloadStatus
}

// NodeStatus says when a node was last measured.
type NodeStatus struct {
	Name      string
	Simulated bool
	Measured  time.Time
	// Off says that it is silent, and is emptied or drained.
	Off bool
}

// GPUStatus is the verdict on a card.
type GPUStatus struct {
	GPUID     string
	Node      string
	Simulated bool
	// State is ok, throttled, unmeasured, faulty, lost or stale. A card with an open fault is faulty or lost until that
	// is known to be over.
	State      string
	TakesWork  bool
	Drained    bool
	Overridden bool
}

// WorkloadStatus is what a workload uses and holds, over its GPUs that have a fresh measurement.
type WorkloadStatus struct {
	events.AffectedWorkload
	Simulated bool
	Usage
}

// Usage counts GPUs as the reports do. A sum with an unknown part is NaN.
type Usage struct {
	// GPUsUsed is 1 for a whole GPU that is kept busy.
	GPUsUsed float64
	// GPUsAllocated splits each GPU evenly among those that have a process, an allocation or a grant on it.
	GPUsAllocated float64
	// GPUsUnused is what is allocated and not used, GPU by GPU.
	GPUsUnused float64
	// BytesAllocated is the memory of a grant, and else the owner's part of the GPU's.
	BytesAllocated float64
	BytesUsed      float64
}

// Add adds another's usage.
func (u *Usage) Add(other Usage) {
	u.GPUsUsed += other.GPUsUsed
	u.GPUsAllocated += other.GPUsAllocated
	u.GPUsUnused += other.GPUsUnused
	u.BytesAllocated += other.BytesAllocated
	u.BytesUsed += other.BytesUsed
}

// Status describes the fleet. The open findings speak for the nodes that have been silent since before a restart.
func (in *Inspector) Status(now time.Time) Status {
	nodes := make(map[string]NodeStatus, len(in.nodes))
	gpus := make(map[string]GPUStatus, len(in.gpus))
	for _, n := range in.nodes {
		judged := in.fleet.Node(n.Name)
		nodes[n.Name] = NodeStatus{
			Name:      n.Name,
			Simulated: n.Measurement.Simulated,
			Measured:  n.Measurement.Time(),
			Off:       !n.Fresh(now) && judged != nil && judged.MayBeOff(),
		}
	}
	for id, g := range in.gpus {
		if g.isCard() {
			gpus[id] = in.gpuStatus(id, g.Node.Name, g.simulated(), now)
		}
	}

	for _, f := range in.open {
		if f.Kind != events.FindingSilent && f.Kind != events.FindingFault {
			continue
		}
		if _, known := nodes[f.Node]; !known && f.Kind == events.FindingSilent {
			nodes[f.Node] = NodeStatus{Name: f.Node, Simulated: f.Simulated, Measured: time.UnixMicro(f.SinceUnixUS)}
		}
		for _, id := range f.GPUIDs {
			if _, known := gpus[id]; !known {
				gpus[id] = in.gpuStatus(id, f.Node, f.Simulated, now)
			}
		}
	}

	return Status{
		Nodes:     slices.Collect(maps.Values(nodes)),
		GPUs:      slices.Collect(maps.Values(gpus)),
		Workloads: in.workloadStatuses(now),
	}
}

func (in *Inspector) gpuStatus(gpuID, nodeName string, simulated bool, now time.Time) GPUStatus {
	verdict := in.fleet.Judge(gpuID, now)
	status := GPUStatus{
		GPUID:     gpuID,
		Node:      nodeName,
		Simulated: simulated,
		State:     string(verdict.State),
		TakesWork: verdict.Open() && in.gpus[gpuID] != nil,
		Drained:   verdict.Drain != nil,
	}
	if g := in.fleet.GPU(gpuID); g != nil {
		status.Overridden = g.Overridden
	}

	fault := in.open[subject{kind: events.FindingFault, simulated: simulated, place: gpuID}]
	isUnheard := verdict.Stale || in.gpus[gpuID] == nil
	switch {
	case verdict.Broken():
	case fault != nil && (isUnheard || verdict.Unmeasured()):
		status.State = string(events.HealthFaulty)
		if evidenceOf(fault.Finding, keyLost).Value != nil {
			status.State = string(events.HealthLost)
		}
	case isUnheard:
		status.State = StateStale
	}
	return status
}

func (in *Inspector) workloadStatuses(now time.Time) []WorkloadStatus {
	statuses := make([]WorkloadStatus, 0, len(in.jobs))
	for _, j := range in.jobs {
		var usage Usage
		measured := false
		for _, h := range j.holdings {
			if h.isCurrent(now) {
				usage.Add(in.usageOf(h))
				measured = true
			}
		}

		if measured {
			statuses = append(statuses, WorkloadStatus{in.describe(j.jobKey, nil), j.simulated, usage})
		}
	}
	return statuses
}

func (in *Inspector) usageOf(h *holding) Usage {
	g := h.gpu
	size := in.sizeOf(g)
	u := Usage{
		GPUsUsed:       size * h.percent / 100,
		GPUsAllocated:  size / g.holders,
		BytesAllocated: number(g.MemoryTotalBytes) / g.holders,
		BytesUsed:      h.bytes(),
	}

	u.GPUsUnused = math.Max(u.GPUsAllocated-u.GPUsUsed, 0)
	if h.grant != nil && !h.grant.whole {
		u.BytesAllocated = float64(h.grant.bytes)
	}
	return u
}

// sizeOf is the part of a whole GPU that a device is. On a card that has slices, no work has the whole.
func (in *Inspector) sizeOf(g *gpu) float64 {
	if g.isCard() && !g.HasSlices {
		return 1
	}

	if parent := in.gpus[optional.OrZero(g.ParentGPUID)]; parent != nil {
		if share := number(g.MemoryTotalBytes) / number(parent.MemoryTotalBytes); share <= 1 {
			return share
		}
	}
	return smallestSlice
}
