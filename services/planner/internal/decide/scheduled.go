package decide

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gpuyard/gpuyard/internal/fleet"
	"github.com/gpuyard/gpuyard/internal/moveapi"
	"github.com/gpuyard/gpuyard/internal/optional"
	"github.com/gpuyard/gpuyard/libs/events"
)

// SchedulerOf names the scheduler that places a workload, or returns "" if no executor acts through it.
func SchedulerOf(workload string) string {
	switch kind, _, _ := strings.Cut(workload, ":"); kind {
	case "slurm":
		return moveapi.SchedulerSlurm
	case "k8s":
		return moveapi.SchedulerKubernetes
	}
	return ""
}

// Holder names a workload. A simulated one is never taken for a real one of the same name.
type Holder struct {
	Workload  string
	Simulated bool
}

// Holding is the GPUs of a scheduler's workload, in the order of their nodes' names.
type Holding []*fleet.GPU

// Holdings finds the GPUs of the schedulers' workloads in the fresh measurements. It needs no trend.
func (f *Fleet) Holdings(now time.Time) map[Holder]Holding {
	given := map[Holder]Holding{}
	// A process on a GPU that its workload was not given may be a leftover, so it counts only if the workload has no other.
	taken := map[Holder]Holding{}

	for _, node := range f.verdicts.Nodes() {
		if !node.Fresh(now) || len(node.Conflict) > 0 {
			continue
		}

		for _, gpu := range node.GPUs {
			for _, allocation := range gpu.Allocations {
				addHeld(given, allocation.Workload, gpu)
			}
			for _, process := range gpu.Processes {
				if gpu.Allocations == nil {
					addHeld(given, optional.OrZero(process.Workload), gpu)
				} else {
					addHeld(taken, optional.OrZero(process.Workload), gpu)
				}
			}
		}
	}

	for holder, holding := range taken {
		if given[holder] == nil {
			given[holder] = holding
		}
	}
	return given
}

func addHeld(holdings map[Holder]Holding, workload string, gpu *fleet.GPU) {
	if SchedulerOf(workload) == "" {
		return
	}

	holder := Holder{Workload: workload, Simulated: gpu.Node.Measurement.Simulated}
	held := holdings[holder]
	if len(held) == 0 || held[len(held)-1] != gpu {
		holdings[holder] = append(held, gpu)
	}
}

// ShowsHolders reports whether a workload that Holdings does not find on a GPU is known to be off it.
func (f *Fleet) ShowsHolders(gpuID string, now time.Time) bool {
	gpu := f.verdicts.GPU(gpuID)
	return gpu != nil && gpu.Node.Fresh(now) && len(gpu.Node.Conflict) == 0 && gpu.Allocations != nil
}

// Find returns one of the GPUs, or nil.
func (h Holding) Find(gpuID string) *fleet.GPU {
	if i := slices.IndexFunc(h, func(gpu *fleet.GPU) bool { return gpu.GPUID == gpuID }); i >= 0 {
		return h[i]
	}
	return nil
}

// IDs lists the GPUs.
func (h Holding) IDs() []string {
	ids := make([]string, len(h))
	for i, gpu := range h {
		ids[i] = gpu.GPUID
	}
	return ids
}

// Evacuation returns the one move that takes a workload off all its faulty and drained GPUs, if it has any and may move.
// The move has no target, and does not wait for a free GPU: the scheduler may queue the work, preempt other work, or
// grow the cluster for it.
func (s *Settings) Evacuation(holder Holder, holding Holding) (move Move, needed bool) {
	var from *fleet.GPU
	unfit := 0
	for _, gpu := range holding {
		if gpu.Leave == "" {
			continue
		}
		unfit++
		if from == nil || (gpu.Leave == events.CauseFault && from.Leave != events.CauseFault) {
			from = gpu
		}
	}
	if from == nil || s.Policy == Never || !s.allows(holder.Workload) {
		return Move{}, false
	}

	reason := from.GPUID + " " + describeLeave(from.Verdict)
	if unfit > 1 {
		reason += fmt.Sprintf("; %d of the workload's %d GPUs are faulty or drained", unfit, len(holding))
	}

	move = Move{
		Workload:  holder.Workload,
		From:      from.GPUID,
		FromNode:  from.Node.Name,
		Simulated: holder.Simulated,
		Cause:     from.Leave,
		Reason:    reason,
	}
	for _, process := range from.Processes {
		if optional.OrZero(process.Workload) == holder.Workload {
			move.Bytes += bytesOf((*int64)(process.MemoryUsed))
		}
	}
	return move, true
}
