package live

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/gpuyard/gpuyard/libs/events"
)

var now = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)

// track returns a tracker that has seen one measurement of the node n.
func track(devices []events.Device, processes ...events.Process) *Tracker {
	tracker := NewTracker()
	tracker.Apply(&events.Measurement{
		Envelope:  events.Envelope{TimeUnixUS: now.UnixMicro()},
		Node:      "n",
		Devices:   devices,
		Processes: processes,
	}, now)
	return tracker
}

func device(id string, percent *events.Percent, used events.Bytes) events.Device {
	return events.Device{
		GPUID:              id,
		ComputeUtilization: percent,
		MemoryUsed:         &used,
		MemoryTotalBytes:   new(int64(100)),
	}
}

func TestASliceIsNeverSummedWithItsParent(t *testing.T) {
	slice := device("n/MIG-1", nil, 30)
	slice.ParentGPUID = new("n/GPU-0")
	devices := []events.Device{slice, device("n/GPU-0", nil, 30), device("n/GPU-1", new(events.Percent(60)), 10)}
	gpus := track(devices, events.Process{GPUID: "n/MIG-1", Workload: new("w")}).GPUs(now)

	assert.Equal(t, []State{Sliced, Busy, Held}, []State{gpus[0].State, gpus[1].State, gpus[2].State})
	assert.Equal(t, Totals{
		GPUs:        2,
		Nodes:       1,
		Owned:       1,
		Utilization: new(60.0),
		MemoryUsed:  new(40.0),
		MemoryTotal: new(200.0),
	}, Sum(gpus, false))
	assert.Zero(t, Sum(gpus, true))
}

func TestOwnersJoinProcessesAndAllocationsAndGoStale(t *testing.T) {
	d := device("n/GPU-0", new(events.Percent(1)), 30)
	d.Allocations = []events.Allocation{{Workload: "waiter", Source: "slurm"}, {Workload: "worker", Source: "docker"}}
	process := events.Process{
		GPUID:      d.GPUID,
		Workload:   new("worker"),
		UserName:   new("ana"),
		MemoryUsed: new(events.Bytes(15)),
	}
	tracker := track([]events.Device{d}, process, process)

	g := tracker.GPUs(now)[0]
	require.Len(t, g.Owners, 2)
	assert.Equal(t, Idle, g.State)
	assert.Equal(t, Owner{
		Workload:  "worker",
		User:      "ana",
		Source:    "docker",
		Processes: []*events.Process{&process, &process},
		Memory:    new(30.0),
	}, g.Owners[0])
	assert.Equal(t, Owner{Workload: "waiter", Source: "slurm"}, g.Owners[1])
	assert.True(t, g.Matches(Words("ANA  idle")))
	assert.False(t, g.Matches(Words("ana busy")))

	g = tracker.GPUs(now.Add(time.Minute))[0]
	assert.Equal(t, Stale, g.State)
	assert.True(t, g.Utilization == nil && g.MemoryUsed == nil && g.Owners[0].Memory == nil)
	assert.Empty(t, tracker.GPUs(now.Add(ForgetAfter+time.Second)))
}

func TestNodesSortAsPeopleCount(t *testing.T) {
	names := []string{"gpu-10", "gpu-2b", "gpu", "gpu-2"}
	slices.SortFunc(names, compareNaturally)
	assert.Equal(t, []string{"gpu", "gpu-2", "gpu-2b", "gpu-10"}, names)

	rapid.Check(t, func(t *rapid.T) {
		names := rapid.SliceOfN(rapid.StringMatching(`[-019a]{0,4}`), 2, 8).Draw(t, "names")
		slices.SortFunc(names, compareNaturally)
		for i, name := range names {
			for _, later := range names[i:] {
				require.LessOrEqual(t, compareNaturally(name, later), 0)
			}
		}
	})
}
