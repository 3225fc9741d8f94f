package metrics

import (
	"strconv"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/gpuyard/gpuyard/internal/optional"
	"github.com/gpuyard/gpuyard/libs/events"
)

// amount is one of the things that are summed for a workload or a scope.
type amount int

const (
	usedGPUs amount = iota
	usedBytes
	allocatedGPUs
	allocatedBytes
	processCount
	amountCount // how many amounts there are
)

var amountSeries = [amountCount]struct {
	name string
	help string
}{
	usedGPUs:       {"gpus_used", "Utilisation, summed over devices: 1 is one whole GPU kept busy."},
	usedBytes:      {"memory_used_bytes", "GPU memory that the processes hold."},
	allocatedGPUs:  {"gpus_allocated", "GPUs that a scheduler gave. A shared card is split evenly, and a slice counts by its memory."},
	allocatedBytes: {"memory_allocated_bytes", "Memory of the GPUs that a scheduler gave."},
	processCount:   {"processes", "Processes, counted once for each device."},
}

// usageSeries has a series for each amount.
type usageSeries [amountCount]*prometheus.Desc

var (
	workloadSeries = describeUsage("gpuyard_workload_", "workload", "user")
	scopeSeries    = describeUsage("gpuyard_scope_")
)

func describeUsage(prefix string, labels ...string) usageSeries {
	var all usageSeries
	for i, series := range amountSeries {
		all[i] = describe(prefix+series.name, series.help, []string{"node", "simulated", "scope"}, labels...)
	}
	return all
}

// workloads sends the usage of each of a node's workloads, and their sums by scope.
func (s sink) workloads(node snapshot) {
	simulated := strconv.FormatBool(node.Simulated)
	userOf := map[string]string{}
	for _, w := range node.Workloads {
		userOf[w.Workload] = optional.OrZero(w.UserName)
	}

	scopes := usageByName{}
	for workload, u := range usageByWorkload(node) {
		scope := scopeOf(workload)
		s.usage(workloadSeries, u, node.Node, simulated, scope, workload, userOf[workload])
		scopes.of(scope).addAll(u)
	}

	for scope, u := range scopes {
		s.usage(scopeSeries, u, node.Node, simulated, scope)
	}
}

// scopeOf takes the scope out of <kind>:<scope>/<name>.
func scopeOf(workload string) string {
	_, rest, _ := strings.Cut(workload, ":")
	scope, _, _ := strings.Cut(rest, "/")
	return scope
}

// usage sends the amounts that are known.
func (s sink) usage(series usageSeries, u *usage, labels ...string) {
	for a := range amountCount {
		if !u.unknown[a] {
			s.gauge(series[a], u.sums[a], labels...)
		}
	}
}

// usage holds the sums of a workload or a scope. One unknown part makes a sum unknown.
type usage struct {
	sums    [amountCount]float64
	unknown [amountCount]bool
}

func (u *usage) add(a amount, value *float64) {
	if value == nil {
		u.unknown[a] = true
	} else {
		u.sums[a] += *value
	}
}

func (u *usage) addAll(part *usage) {
	for a := range amountCount {
		u.sums[a] += part.sums[a]
		u.unknown[a] = u.unknown[a] || part.unknown[a]
	}
}

type usageByName map[string]*usage

// of returns the named usage, and makes it if it is missing.
func (all usageByName) of(name string) *usage {
	if all[name] == nil {
		all[name] = &usage{}
	}
	return all[name]
}

// usageByWorkload sums what each workload uses, and what it was given, over a node's devices.
func usageByWorkload(node snapshot) usageByName {
	capacity := map[string]*int64{}                      // by gpu_id
	running := map[string]map[string][]*events.Process{} // by gpu_id, and then by workload
	for _, d := range node.Devices {
		capacity[d.GPUID] = d.MemoryTotalBytes
		running[d.GPUID] = map[string][]*events.Process{}
	}

	for i := range node.Processes {
		p := &node.Processes[i]
		if byWorkload := running[p.GPUID]; byWorkload != nil {
			workload := optional.OrZero(p.Workload)
			byWorkload[workload] = append(byWorkload[workload], p)
		}
	}

	all := usageByName{}
	for i := range node.Devices {
		d := node.device(i)
		alone := len(running[d.GPUID]) == 1
		for workload, processes := range running[d.GPUID] {
			all.of(workload).addProcesses(d, processes, alone)
		}
		for _, a := range d.Allocations {
			all.of(a.Workload).addAllocation(d, capacity[optional.OrZero(d.ParentGPUID)])
		}
	}

	// Processes with no known owner keep others from being alone on a device, but get no series.
	delete(all, "")
	return all
}

// addProcesses counts a workload's processes on one device. Where their utilisation is unknown, a workload that is
// alone on a card gets the card's.
func (u *usage) addProcesses(d device, processes []*events.Process, alone bool) {
	var onDevice usage
	for _, p := range processes {
		u.add(usedBytes, times(p.MemoryUsed, 1))
		onDevice.add(usedGPUs, ratio(p.ComputeUtilization))
	}
	u.sums[processCount] += float64(len(processes))

	switch {
	case !onDevice.unknown[usedGPUs]:
		u.add(usedGPUs, new(min(1, onDevice.sums[usedGPUs])))
	case alone && d.ParentGPUID == nil:
		u.add(usedGPUs, ratio(d.ComputeUtilization))
	default:
		u.add(usedGPUs, nil)
	}

	if d.Allocations == nil {
		u.unknown[allocatedGPUs] = true
		u.unknown[allocatedBytes] = true
	}
}

// addAllocation counts a workload's even share of a device. A MIG slice counts as its part of its parent's memory.
func (u *usage) addAllocation(d device, parentBytes *int64) {
	share := 1 / float64(len(d.Allocations))
	u.add(allocatedBytes, times(d.MemoryTotalBytes, share))

	switch {
	case d.ParentGPUID == nil:
		u.add(allocatedGPUs, &share)
	case parentBytes != nil && *parentBytes > 0:
		u.add(allocatedGPUs, times(d.MemoryTotalBytes, share/float64(*parentBytes)))
	default:
		u.add(allocatedGPUs, nil)
	}

	// Where the processes cannot be seen, the workload's use is unknown. It must not look idle.
	// A simulated card has no status, so its health tells.
	silent := d.status.Silence != "" || (d.Health != nil && *d.Health == events.HealthLost)
	if silent || d.status.Unlisted {
		u.unknown[usedGPUs] = true
		u.unknown[usedBytes] = true
		u.unknown[processCount] = true
	}
}
