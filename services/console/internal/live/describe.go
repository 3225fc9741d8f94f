package live

import (
	"cmp"
	"slices"
	"time"

	"github.com/gpuyard/gpuyard/internal/fleet"
	"github.com/gpuyard/gpuyard/internal/optional"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/console/internal/show"
)

// describe turns the fleet's record of a GPU into what people are shown.
func describe(record *fleet.GPU, now time.Time) *GPU {
	measurement := record.Node.Measurement
	verdict := record.Judge(now)
	gpu := &GPU{
		ID:          record.GPUID,
		Node:        measurement.Node,
		Parent:      optional.OrZero(record.ParentGPUID),
		Model:       optional.OrZero(record.Name),
		Index:       record.DeviceIndex,
		Fault:       verdict.Fault,
		Drain:       verdict.Drain,
		WhyClosed:   verdict.Closed,
		Seen:        measurement.Time(),
		Simulated:   measurement.Simulated,
		NodeEmptied: record.Node.Emptied,
		MemoryTotal: show.Float(record.MemoryTotalBytes),
		Owners:      ownersOf(record),
	}

	// A stale GPU keeps the names of its owners, but none of their readings.
	if verdict.Stale {
		gpu.State = Stale
		gpu.Off = record.Node.MayBeOff()
		for i := range gpu.Owners {
			gpu.Owners[i].Utilization = nil
			gpu.Owners[i].Memory = nil
			gpu.Owners[i].Processes = nil
		}
		return gpu
	}

	gpu.Utilization = show.Float(record.ComputeUtilization)
	gpu.MemoryUsed = show.Float(record.MemoryUsed)
	gpu.Power = record.PowerWatts
	gpu.Device = record.Device
	gpu.Measurement = measurement
	gpu.Temperature = record.TemperatureCelsius
	gpu.State = stateOf(record, len(gpu.Owners) > 0)
	return gpu
}

// stateOf returns the state of a GPU whose measurement is fresh.
func stateOf(record *fleet.GPU, owned bool) State {
	switch {
	case !record.Healthy():
		return State(record.State)
	case record.Drain != nil:
		return Drained
	case record.State == events.HealthThrottled:
		return Throttled
	case record.HasSlices:
		return Sliced
	case record.ComputeUtilization != nil && *record.ComputeUtilization >= fleet.IdleBelowPercent:
		return Busy
	case !owned && hasUnlistedOwner(record):
		return Held
	case !owned && !record.Open():
		return Closed
	case record.Emptied:
		return Emptied
	case !owned:
		return Free
	case record.ComputeUtilization == nil:
		return Held
	}
	return Idle
}

// hasUnlistedOwner reports whether a GPU's own memory is in use by processes that its producer cannot list.
func hasUnlistedOwner(record *fleet.GPU) bool {
	inUse := record.MemoryUsed != nil && *record.MemoryUsed > fleet.IdleBytes
	return inUse && !record.ProcessesKnown() && !record.SharedMemory && !record.Integrated
}

// ownersOf joins a GPU's processes and allocations by workload, and puts the owner with the most memory first.
func ownersOf(record *fleet.GPU) []Owner {
	var owners []Owner
	findOrAdd := func(workload string) *Owner {
		i := slices.IndexFunc(owners, func(owner Owner) bool { return owner.Workload == workload })
		if i < 0 {
			i = len(owners)
			owners = append(owners, Owner{Workload: workload, User: userOf(record.Node.Measurement, workload)})
		}
		return &owners[i]
	}

	for _, process := range record.Processes {
		owner := findOrAdd(optional.OrZero(process.Workload))
		owner.User = cmp.Or(owner.User, optional.OrZero(process.UserName))
		owner.Processes = append(owner.Processes, process)
		owner.Utilization = Add(owner.Utilization, show.Float(process.ComputeUtilization))
		owner.Memory = Add(owner.Memory, show.Float(process.MemoryUsed))
		if process.GrantID != nil {
			owner.Source = "grant"
		}
	}
	for _, allocation := range record.Allocations {
		findOrAdd(allocation.Workload).Source = allocation.Source
	}

	slices.SortStableFunc(owners, func(a, b Owner) int { return cmp.Compare(Rank(b.Memory), Rank(a.Memory)) })
	return owners
}

// userOf returns the user that a measurement gives for a workload, or "" if it gives none.
func userOf(measurement *events.Measurement, workload string) string {
	for i := range measurement.Workloads {
		if measurement.Workloads[i].Workload == workload {
			return optional.OrZero(measurement.Workloads[i].UserName)
		}
	}
	return ""
}
