// Package sim is a simulated fleet of GPUs. Every event from it is marked as simulated.
//
// A reading depends only on the seed, the GPU and the time, so history and live
// ticks join up, and any hour can be made again. A group of sixteen GPUs runs the
// scenario in scenario.go, on a daily timetable in UTC. A larger fleet repeats it.
package sim

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/gpuyard/gpuyard/libs/events"
)

// FleetConfig sizes a fleet.
type FleetConfig struct {
	// Seed varies the readings.
	Seed int
	// Nodes is the number of nodes, and GPUs the number on each.
	// Both are 4 by default, which shows every part of the scenario once.
	Nodes int
	GPUs  int
	// Name is the name of a single node, or the prefix of several: sim-1, sim-2 and so on by default.
	Name string
	// NoFurtherReadings leaves out the GPUs' further readings, which take most of the time to simulate.
	NoFurtherReadings bool
	// Listens gives the model servers of the first serving GPUs their addresses.
	Listens [][]string
	// Addresses are those of the first node, where the model servers run.
	Addresses []string
}

// Fleet makes the events of a simulated fleet. It is safe for concurrent use.
type Fleet struct {
	seed    uint64
	source  *events.Source
	nodes   []node
	listens [][]string
	further bool

	mu   sync.Mutex
	jobs map[string]Job // by workload
}

// node is one simulated machine.
type node struct {
	name      string
	addresses []string
	gpus      []gpu
}

// gpu is what never changes about a simulated GPU.
type gpu struct {
	number int   // in the fleet
	index  int64 // on its node
	id     string
	uuid   string
	model  model
}

// model is a kind of GPU.
type model struct {
	name     string
	bytes    int64
	watts    float64
	clockMHz int64

	memoryMHz int64
	nvlinks   int // with none, it is a card with a fan and video engines
}

// models are given to the nodes in turn, changing about every four GPUs.
var models = []model{
	{name: "Simulated H100 80GB", bytes: 80 << 30, watts: 700, clockMHz: 1980, memoryMHz: 2619, nvlinks: 18},
	{name: "Simulated A100 80GB", bytes: 80 << 30, watts: 400, clockMHz: 1410, memoryMHz: 1593, nvlinks: 12},
	{name: "Simulated L40S", bytes: 48 << 30, watts: 350, clockMHz: 2520, memoryMHz: 9001},
	{name: "Simulated RTX 6000", bytes: 48 << 30, watts: 300, clockMHz: 2505, memoryMHz: 10001},
}

// The size of the default fleet, which is one group.
const (
	defaultNodes = 4
	defaultGPUs  = 4
)

// NewFleet builds a fleet.
func NewFleet(c FleetConfig) *Fleet {
	c.Nodes = cmp.Or(c.Nodes, defaultNodes)
	c.GPUs = cmp.Or(c.GPUs, defaultGPUs)
	c.Name = cmp.Or(c.Name, "sim")

	f := &Fleet{
		seed:    uint64(c.Seed),
		source:  events.NewSource("sim/" + c.Name),
		listens: c.Listens,
		further: !c.NoFurtherReadings,
		jobs:    map[string]Job{},
	}
	for n := range c.Nodes {
		f.nodes = append(f.nodes, newNode(c, n))
	}
	f.nodes[0].addresses = c.Addresses
	return f
}

// newNode builds node n of a fleet. Its GPUs' UUIDs derive from its name.
func newNode(c FleetConfig, n int) node {
	machine := node{name: c.Name}
	if c.Nodes > 1 {
		machine.name += "-" + strconv.Itoa(n+1)
	}

	first := n * c.GPUs
	for i := range c.GPUs {
		hash := events.ContentID(machine.name, strconv.Itoa(i))
		uuid := fmt.Sprintf("GPU-%s-%s-%s-%s-%s", hash[:8], hash[8:12], hash[12:16], hash[16:20], hash[20:])
		machine.gpus = append(machine.gpus, gpu{
			number: first + i,
			index:  int64(i),
			id:     machine.name + "/" + uuid,
			uuid:   uuid,
			model:  models[first/defaultGPUs%len(models)],
		})
	}
	return machine
}

// Nodes is the number of nodes.
func (f *Fleet) Nodes() int { return len(f.nodes) }

// GPU returns the node and id of the first GPU with a part in the scenario. The fleet must be large enough to have it.
func (f *Fleet) GPU(part int) (nodeName, gpuID string) {
	machine := f.nodes[part/len(f.nodes[0].gpus)]
	return machine.name, machine.gpus[part%len(machine.gpus)].id
}

// Job is a workload that runs under a grant, in addition to those of the scenario.
type Job struct {
	Workload string
	User     string
	GrantID  string
	GPUID    string
	// Bytes is the memory that it holds.
	Bytes int64
	// DemandPercent is how much of the GPU it would use alone.
	DemandPercent float64
}

// Start shows a job from the next tick on, until stop is called.
func (f *Fleet) Start(j Job) (stop func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.jobs[j.Workload] = j
	return func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		delete(f.jobs, j.Workload)
	}
}

// Tick returns every node's events for the interval that ends at a time.
func (f *Fleet) Tick(at time.Time, interval time.Duration) (all []events.Event) {
	for n := range f.nodes {
		all = append(all, f.NodeTick(n, at, interval)...)
	}
	return all
}

// NodeTick returns one node's faults and its measurement.
func (f *Fleet) NodeTick(n int, at time.Time, interval time.Duration) (tick []events.Event) {
	machine := f.nodes[n]
	m := &events.Measurement{
		Envelope:  f.envelope(events.TypeMeasurement, at, machine.name),
		Node:      machine.name,
		Addresses: machine.addresses,
		Processes: []events.Process{},
	}

	for _, g := range machine.gpus {
		now := f.gpuAt(g, at)
		state := now.state()
		if g.number < min(len(f.listens), ServingParts) {
			state.tenants[0].listens = f.listens[g.number]
		}
		state.tenants = append(state.tenants, f.jobsOn(g, at)...)

		now.report(m, state, interval)
		tick = append(tick, f.faults(machine.name, g, at.Add(-interval), at)...)
	}

	m.Readings = hostReadings(m)
	return append(tick, m)
}

// envelope derives the id from the content, so that making an hour again stores nothing twice.
func (f *Fleet) envelope(t events.Type, at time.Time, about ...string) events.Envelope {
	e := f.source.Next(t, at)
	e.ID = events.ContentID(append(about, "sim", string(t), strconv.FormatInt(e.TimeUnixUS, 10))...)
	e.Simulated = true
	return e
}

// jobsOn returns the started jobs on a GPU, in order of their names.
func (f *Fleet) jobsOn(g gpu, at time.Time) (tenants []tenant) {
	f.mu.Lock()
	defer f.mu.Unlock()

	for _, workload := range slices.Sorted(maps.Keys(f.jobs)) {
		job := f.jobs[workload]
		if job.GPUID != g.id {
			continue
		}

		tenants = append(tenants, tenant{
			workload: job.Workload,
			user:     job.User,
			program:  "python",
			grantID:  job.GrantID,
			bytes:    job.Bytes,
			demand:   job.DemandPercent + 4*f.gpuAt(g, at).noise(9, 20*time.Second),
		})
	}
	return tenants
}
