package metrics

import (
	"strconv"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/gpuyard/gpuyard/libs/events"
)

// The amounts of a usage.
const (
	usedGPUs = iota
	usedBytes
	allocatedGPUs
	allocatedBytes
	processes
	amounts
)

var amountNames = [amounts][2]string{
	{"gpus_used", "Utilisation, summed over devices: 1 is one whole GPU kept busy."},
	{"memory_used_bytes", "GPU memory that the processes hold."},
	{"gpus_allocated", "GPUs that a scheduler gave. A shared card is split evenly, and a slice counts by its memory."},
	{"memory_allocated_bytes", "Memory of the GPUs that a scheduler gave."},
	{"processes", "Processes, counted once for each device."},
}

// usage is a workload's or a scope's. One unknown part makes a sum unknown.
type usage struct {
	sums    [amounts]float64
	unknown [amounts]bool
}

func (u *usage) add(amount int, value *float64) {
	if value == nil {
		u.unknown[amount] = true
	} else {
		u.sums[amount] += *value
	}
}

func describeUsage(prefix string, labels ...string) (descs [amounts]*prometheus.Desc) {
	for i, name := range amountNames {
		descs[i] = describe(prefix+name[0], name[1], []string{"node", "simulated", "scope"}, labels...)
	}
	return descs
}

var workloadSeries, scopeSeries = describeUsage("gpuyard_workload_", "workload", "user"), describeUsage("gpuyard_scope_")

func (s sink) workloads(t tick) {
	users, scopes, simulated := map[string]string{}, usages{}, strconv.FormatBool(t.Simulated)
	for _, w := range t.Workloads {
		users[w.Workload] = text(w.UserName)
	}
	for name, u := range usageOf(t) {
		_, rest, _ := strings.Cut(name, ":")
		scope, _, _ := strings.Cut(rest, "/")
		s.usage(workloadSeries, u, t.Node, simulated, scope, name, users[name])
		for amount, total := 0, scopes.of(scope); amount < amounts; amount++ {
			total.sums[amount] += u.sums[amount]
			total.unknown[amount] = total.unknown[amount] || u.unknown[amount]
		}
	}
	for scope, u := range scopes {
		s.usage(scopeSeries, u, t.Node, simulated, scope)
	}
}

func (s sink) usage(descs [amounts]*prometheus.Desc, u *usage, labels ...string) {
	for amount, desc := range descs {
		if !u.unknown[amount] {
			s.gauge(desc, u.sums[amount], labels...)
		}
	}
}

type usages map[string]*usage

func (all usages) of(name string) *usage {
	if all[name] == nil {
		all[name] = &usage{}
	}
	return all[name]
}

func usageOf(m tick) usages {
	all, totals := usages{}, map[string]*int64{}
	running := map[string]map[string][]*events.Process{} // by device and workload
	for _, d := range m.Devices {
		totals[d.GPUID], running[d.GPUID] = d.MemoryTotalBytes, map[string][]*events.Process{}
	}
	for i := range m.Processes {
		if p := &m.Processes[i]; running[p.GPUID] != nil {
			running[p.GPUID][text(p.Workload)] = append(running[p.GPUID][text(p.Workload)], p)
		}
	}
	for i := range m.Devices {
		d := &m.Devices[i]
		for name, list := range running[d.GPUID] {
			all.of(name).use(d, list, len(running[d.GPUID]) == 1)
		}
		for _, a := range d.Allocations {
			all.of(a.Workload).allocate(device{d, m.Cards[d.GPUID]}, totals[text(d.ParentGPUID)])
		}
	}
	delete(all, "")
	return all
}

// use gives a workload that is alone on a device the device's utilisation, where its processes have none.
func (u *usage) use(d *events.Device, list []*events.Process, alone bool) {
	var busy usage
	for _, p := range list {
		u.add(usedBytes, times(p.MemoryUsed, 1))
		busy.add(usedGPUs, ratio(p.ComputeUtilization))
	}
	u.sums[processes] += float64(len(list))
	switch {
	case !busy.unknown[usedGPUs]:
		u.add(usedGPUs, new(min(1, busy.sums[usedGPUs])))
	case alone && d.ParentGPUID == nil:
		u.add(usedGPUs, ratio(d.ComputeUtilization))
	default:
		u.add(usedGPUs, nil)
	}
	if d.Allocations == nil {
		u.unknown[allocatedGPUs], u.unknown[allocatedBytes] = true, true
	}
}

func (u *usage) allocate(d device, parentBytes *int64) {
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
	// What runs on a silent card is unknown, and its holder is not idle.
	if d.extra.Unlisted || d.Health != nil && (*d.Health == events.HealthLost || *d.Health == events.HealthStalled) {
		u.unknown[usedGPUs], u.unknown[usedBytes], u.unknown[processes] = true, true, true
	}
}
