//go:build linux && cgo

package nvml

import (
	"slices"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/gpuyard/gpuyard/internal/readings"
	"github.com/gpuyard/gpuyard/services/producer/internal/card"
)

// readProcesses lists the card's processes, each with its mean utilisation since the last pass.
func (p *poll) readProcesses(at *cursor) {
	processes, mpsClients := p.listProcesses()
	p.card.Processes = processes
	if len(processes) == 0 {
		at.processUS = latestSampleTime() - clockSlackUS
		return
	}

	// NOT_FOUND means that there are no new samples. The processes are then known to be idle only if the card is.
	samples, code := p.raw.processSamples(p.device, at.processUS)
	cardBusy := p.card.Readings.Get(readings.Utilization)
	allIdle := code == nvml.ERROR_NOT_FOUND && cardBusy != nil && *cardBusy == 0
	if !p.succeeded(code) && !allIdle {
		return
	}

	// A process without samples is idle, except for an MPS client, whose work the driver counts as the MPS server's.
	byPID := at.averageByPID(samples)
	for i := range processes {
		process := &processes[i]
		if busy, sampled := byPID[process.PID]; sampled {
			process.Utilization = busy.value()
		} else if !slices.Contains(mpsClients, process.PID) {
			process.Utilization = new(0.0)
		}
	}
}

// listProcesses merges the compute, graphics and MPS lists. It also returns the PIDs of the MPS clients.
func (p *poll) listProcesses() (merged []card.Process, mpsClients []int) {
	for list, function := range p.raw.lists {
		found, code := p.raw.processes(function, p.device)
		if !p.succeeded(code) {
			if list == computeList {
				p.card.Unlisted = true
			}
			continue
		}

		for _, process := range found {
			if list == mpsList {
				mpsClients = append(mpsClients, process.PID)
			}
			merged = merge(merged, process)
		}
	}
	return merged, mpsClients
}

// merge adds a process to a list that is sorted by PID, and keeps one record for each PID. Each of the driver's lists
// reports a process's whole memory, so the greatest amount counts, and not their sum.
func merge(list []card.Process, p card.Process) []card.Process {
	i, found := slices.BinarySearchFunc(list, p.PID, func(listed card.Process, pid int) int { return listed.PID - pid })
	if !found {
		return slices.Insert(list, i, p)
	}
	if list[i].Memory == nil || (p.Memory != nil && *p.Memory > *list[i].Memory) {
		list[i].Memory = p.Memory
	}
	return list
}

// averageByPID averages each process's new samples, which come in no order, and moves the cursor past them.
func (at *cursor) averageByPID(samples []nvml.ProcessUtilizationSample) map[int]mean {
	byPID := make(map[int]mean, len(samples))
	since := at.processUS
	limit := latestSampleTime()

	for _, sample := range samples {
		if sample.TimeStamp > since && sample.TimeStamp <= limit {
			busy := byPID[int(sample.Pid)]
			busy.add(sample.SmUtil)
			byPID[int(sample.Pid)] = busy
			at.processUS = max(at.processUS, sample.TimeStamp)
		}
	}
	return byPID
}
