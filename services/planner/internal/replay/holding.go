package replay

import (
	"slices"
	"time"

	"github.com/gpuyard/gpuyard/services/planner/internal/decide"
)

const (
	// freedAfter is how long a GPU must have been empty before it counts as given back.
	freedAfter = 10 * time.Minute
	// gatheringFrames is enough for a workload to build up its history or to rest, and then to move.
	gatheringFrames = 15
)

// Holding is how much of the fleet was held in one frame. What is not held is freed.
type Holding struct {
	Time      time.Time
	GPUs      int
	GPUsHeld  int
	Nodes     int
	NodesHeld int
}

// Needs sums up the holdings of a replay.
type Needs struct {
	GPUsMean       float64 // of all GPUs, held or not
	GPUsHeldMean   float64
	NodesMean      float64
	NodesFreedMean float64
	// The peaks leave out the start, when all is held because nothing has been gathered yet.
	GPUsHeldPeak  int
	NodesHeldPeak int
}

// countHeld adds a frame's holding to the result. A node is held while any of its GPUs is.
func (s *Simulation) countHeld(frame *Frame) {
	holding := Holding{Time: frame.Time, GPUs: len(frame.GPUs)}
	nodeHeld := map[string]bool{}

	for _, listed := range frame.GPUs {
		g := s.gpus[listed.ID]
		empty := g.emptyIn(frame)
		freed := empty && g.emptyFor >= freedAfter
		if empty {
			g.emptyFor += frame.Step
		} else {
			g.emptyFor = 0
		}

		if freed {
			s.FreedHours[g.Model] += frame.Step.Hours()
		} else {
			holding.GPUsHeld++
		}
		nodeHeld[g.Node] = nodeHeld[g.Node] || !freed
	}

	holding.Nodes = len(nodeHeld)
	for _, held := range nodeHeld {
		if held {
			holding.NodesHeld++
		}
	}
	s.Holdings = append(s.Holdings, holding)
}

// emptyIn reports whether the GPU has no workload in the frame, and none that left it is still paused.
func (g *gpuState) emptyIn(frame *Frame) bool {
	if g.leaverPausedUntil.After(frame.Time.Add(-frame.Step)) {
		return false
	}
	hasWorkload := slices.ContainsFunc(g.workloads, func(w *workloadState) bool { return w.Workload != "" })
	return !hasWorkload && decide.Unused(g.asked, g.usedBytes)
}

// Needs sums up the holdings. There must be at least one.
func (r Result) Needs() Needs {
	var sum Holding
	for _, h := range r.Holdings {
		sum.GPUs += h.GPUs
		sum.GPUsHeld += h.GPUsHeld
		sum.Nodes += h.Nodes
		sum.NodesHeld += h.NodesHeld
	}

	frames := float64(len(r.Holdings))
	needs := Needs{
		GPUsMean:       float64(sum.GPUs) / frames,
		GPUsHeldMean:   float64(sum.GPUsHeld) / frames,
		NodesMean:      float64(sum.Nodes) / frames,
		NodesFreedMean: float64(sum.Nodes-sum.NodesHeld) / frames,
	}

	for _, h := range r.Holdings[r.gatheredAt():] {
		needs.GPUsHeldPeak = max(needs.GPUsHeldPeak, h.GPUsHeld)
		needs.NodesHeldPeak = max(needs.NodesHeldPeak, h.NodesHeld)
	}
	return needs
}

// gatheredAt is the frame at which the first fall in GPUs held ends: no lower count follows it for gatheringFrames,
// and the time that freeing takes.
func (r Result) gatheredAt() (lowest int) {
	for i, h := range r.Holdings {
		if h.GPUsHeld < r.Holdings[lowest].GPUsHeld {
			lowest = i
		}

		waited := i - gatheringFrames
		if waited > lowest && r.Holdings[waited].Time.Sub(r.Holdings[lowest].Time) > freedAfter {
			break
		}
	}
	return lowest
}
