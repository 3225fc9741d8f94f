// Package live keeps the fleet as it is now, from the stream alone, in the form that people read:
// each GPU with one state and its owners. The console's pages and the terminal view share it.
package live

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gpuyard/gpuyard/internal/fleet"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/console/internal/show"
)

// State is a GPU's condition in one word. A GPU that is unwell has its health as its state.
type State string

// The states besides lost, stalled, faulty and throttled.
const (
	Busy     State = "busy"
	Idle     State = "idle" // it has an owner, who is not using it
	Free     State = "free"
	Held     State = "held"     // it has an owner, and reports no utilisation
	Sliced   State = "sliced"   // its MIG slices carry the work
	Stale    State = "stale"    // its node is silent
	Imported State = "imported" // it is known from a file only
	Gone     State = "gone"     // it has left the fleet
)

// Throttled is the one unwell state in which a GPU still works.
const Throttled = State(events.HealthThrottled)

// Broken reports whether the GPU is out of service.
func (s State) Broken() bool {
	return s == State(events.HealthLost) || s == State(events.HealthStalled) || s == State(events.HealthFaulty)
}

// Reporting reports whether the GPU's node is being heard.
func (s State) Reporting() bool { return s != Stale && s != Imported && s != Gone }

// GPU is a device now. Its readings are nil when they are unknown or stale.
type GPU struct {
	ID, Node, Parent string
	Model            string
	Index            *int64
	State            State
	Fault            *events.Fault
	Seen             time.Time
	Simulated        bool

	Utilization, MemoryUsed, MemoryTotal, Power, Temperature *float64
	Owners                                                   []Owner // the largest first
}

// Owner is a workload that runs on a GPU, or was given it.
type Owner struct {
	Workload, User      string // empty if unknown
	Source              string // what gave it the GPU, if anything did
	Processes           []*events.Process
	Utilization, Memory *float64
}

// Name is the GPU's short name within its node.
func (g *GPU) Name() string {
	_, device, _ := strings.Cut(strings.TrimPrefix(g.ID, g.Node), "/")
	switch {
	case g.Parent != "":
		return "MIG " + Clip(strings.TrimPrefix(device, "MIG-"), 6)
	case g.Index != nil:
		return "GPU " + strconv.FormatInt(*g.Index, 10)
	}
	return Clip(cmp.Or(device, g.ID), 12)
}

// Clip returns the first characters of an id.
func Clip(id string, length int) string {
	runes := []rune(id)
	return string(runes[:min(len(runes), length)])
}

// Matches reports whether each of the words, in lower case, is part of the GPU's id, model, state, or an owner or user.
func (g *GPU) Matches(words []string) bool {
	for _, word := range words {
		has := func(text string) bool { return strings.Contains(strings.ToLower(text), word) }
		owned := func(o Owner) bool { return has(o.Workload) || has(o.User) }
		if !has(g.ID) && !has(g.Model) && word != string(g.State) && !slices.ContainsFunc(g.Owners, owned) {
			return false
		}
	}
	return true
}

// Words splits a filter for Matches.
func Words(filter string) []string { return strings.Fields(strings.ToLower(filter)) }

func describe(g *fleet.GPU, now time.Time) *GPU {
	m := g.Node.Measurement
	gpu := &GPU{
		ID: g.GPUID, Node: m.Node, Parent: text(g.ParentGPUID), Model: text(g.Name), Index: g.DeviceIndex, Fault: g.Fault,
		Seen: m.Time(), Simulated: m.Simulated, MemoryTotal: show.Float(g.MemoryTotalBytes), Owners: owners(g),
	}
	if !g.Node.Fresh(now) {
		gpu.State = Stale
		for i := range gpu.Owners {
			gpu.Owners[i].Utilization, gpu.Owners[i].Memory, gpu.Owners[i].Processes = nil, nil, nil
		}
		return gpu
	}
	gpu.Utilization, gpu.MemoryUsed = show.Float(g.ComputeUtilization), show.Float(g.MemoryUsed)
	gpu.Power, gpu.Temperature = g.PowerWatts, g.TemperatureCelsius
	gpu.State = state(g, len(gpu.Owners) > 0)
	return gpu
}

func state(g *fleet.GPU, owned bool) State {
	switch {
	case g.State != events.HealthOK:
		return State(g.State)
	case g.HasSlices:
		return Sliced
	case g.ComputeUtilization != nil && *g.ComputeUtilization >= fleet.IdleBelowPercent:
		return Busy
	case !owned:
		return Free
	case g.ComputeUtilization == nil:
		return Held
	}
	return Idle
}

func owners(g *fleet.GPU) []Owner {
	var all []Owner
	find := func(workload string) *Owner {
		i := slices.IndexFunc(all, func(o Owner) bool { return o.Workload == workload })
		if i < 0 {
			i, all = len(all), append(all, Owner{Workload: workload, User: userOf(g.Node.Measurement, workload)})
		}
		return &all[i]
	}
	for _, p := range g.Processes {
		o := find(text(p.Workload))
		o.User, o.Processes = cmp.Or(o.User, text(p.UserName)), append(o.Processes, p)
		o.Utilization, o.Memory = Add(o.Utilization, show.Float(p.ComputeUtilization)), Add(o.Memory, show.Float(p.MemoryUsed))
	}
	for _, a := range g.Allocations {
		find(a.Workload).Source = a.Source
	}
	slices.SortStableFunc(all, func(a, b Owner) int { return cmp.Compare(Rank(b.Memory), Rank(a.Memory)) })
	return all
}

func userOf(m *events.Measurement, workload string) string {
	for i := range m.Workloads {
		if m.Workloads[i].Workload == workload {
			return text(m.Workloads[i].UserName)
		}
	}
	return ""
}

// Rank orders readings, with the unknown below zero.
func Rank(v *float64) float64 {
	if v == nil {
		return -1
	}
	return *v
}

// Add sums what is known. The sum is unknown only if both parts are.
func Add(sum, v *float64) *float64 {
	if sum == nil || v == nil {
		return cmp.Or(sum, v)
	}
	return new(*sum + *v)
}

func text(s *string) string {
	if s == nil {
		return ""
	}
	return *s
}
