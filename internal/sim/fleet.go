// Package sim is a simulated fleet of GPUs. Every event from it is marked as simulated.
//
// A reading depends only on the seed, the GPU and the time, so history and live ticks join up, and any hour can be made
// again. Sixteen GPUs play the parts in cast.go, on a daily timetable in UTC; a larger fleet repeats them.
package sim

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/gpuyard/gpuyard/libs/events"
)

// FleetConfig sizes a fleet.
type FleetConfig struct {
	Seed int
	// Nodes and GPUs (on each node) are 4 by default, which shows every part once.
	Nodes, GPUs int
	// Name is the only node's, or begins each node's: sim-1, sim-2 and so on by default.
	Name string
	// Listens gives the model servers of the first serving GPUs their addresses.
	Listens [][]string
	// Addresses are those of the first node, where they run.
	Addresses []string
}

// Fleet makes ticks. It is safe for concurrent use.
type Fleet struct {
	seed    uint64
	source  *events.Source
	nodes   []node
	listens [][]string

	mu   sync.Mutex
	jobs map[string]Job // by workload
}

type node struct {
	name      string
	addresses []string
	gpus      []gpu
}

type gpu struct {
	number   int // in the fleet
	index    int64
	id, uuid string
	model    model
}

// NewFleet builds a fleet.
func NewFleet(c FleetConfig) *Fleet {
	c.Nodes, c.GPUs, c.Name = cmp.Or(c.Nodes, 4), cmp.Or(c.GPUs, 4), cmp.Or(c.Name, "sim")
	f := &Fleet{seed: uint64(c.Seed), source: events.NewSource("sim/" + c.Name), listens: c.Listens, jobs: map[string]Job{}}
	for n := range c.Nodes {
		machine := node{name: c.Name}
		if c.Nodes > 1 {
			machine.name += "-" + strconv.Itoa(n+1)
		}
		for i := range c.GPUs {
			hash := events.ContentID(machine.name, strconv.Itoa(i))
			uuid := fmt.Sprintf("GPU-%s-%s-%s-%s-%s", hash[:8], hash[8:12], hash[12:16], hash[16:20], hash[20:])
			machine.gpus = append(machine.gpus, gpu{
				number: n*c.GPUs + i, index: int64(i), id: machine.name + "/" + uuid, uuid: uuid, model: models[n*c.GPUs/4%len(models)],
			})
		}
		f.nodes = append(f.nodes, machine)
	}
	f.nodes[0].addresses = c.Addresses
	return f
}

// Nodes is the number of nodes.
func (f *Fleet) Nodes() int { return len(f.nodes) }

// GPU returns the node and id of the GPU that plays a part. The fleet must be large enough to have it.
func (f *Fleet) GPU(part int) (nodeName, gpuID string) {
	machine := f.nodes[part/len(f.nodes[0].gpus)]
	return machine.name, machine.gpus[part%len(machine.gpus)].id
}

// Job is a workload that runs under a grant, beside the cast.
type Job struct {
	Workload, User, GrantID, GPUID string
	Bytes                          int64
	DemandPercent                  float64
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
	m := &events.Measurement{Envelope: f.envelope(events.TypeMeasurement, at, machine.name), Node: machine.name, Processes: []events.Process{}}
	m.Addresses = machine.addresses
	for _, g := range machine.gpus {
		s := f.moment(g, at).play()
		if g.number < min(len(f.listens), ServingParts) {
			s.tenants[0].listens = f.listens[g.number]
		}
		s.tenants = append(s.tenants, f.guests(g, at)...)
		g.report(m, s, interval)
		for _, incident := range incidents(g, at.Add(-interval), at) {
			tick = append(tick, f.fault(machine.name, g, incident))
		}
	}
	return append(tick, m)
}

// envelope derives the id from the content, so that making an hour again stores nothing twice.
func (f *Fleet) envelope(t events.Type, at time.Time, about ...string) events.Envelope {
	e := f.source.Next(t, at)
	e.ID, e.Simulated = events.ContentID(append(about, "sim", string(t), strconv.FormatInt(e.TimeUnixUS, 10))...), true
	return e
}

func (f *Fleet) guests(g gpu, at time.Time) (tenants []tenant) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, workload := range slices.Sorted(maps.Keys(f.jobs)) {
		if j := f.jobs[workload]; j.GPUID == g.id {
			tenants = append(tenants, tenant{
				workload: j.Workload, user: j.User, program: "python", grantID: j.GrantID,
				bytes: j.Bytes, demand: j.DemandPercent + 4*f.moment(g, at).noise(9, 20*time.Second),
			})
		}
	}
	return tenants
}

func (f *Fleet) fault(nodeName string, g gpu, i incident) *events.Fault {
	fault := &events.Fault{
		Envelope: f.envelope(events.TypeFault, i.at, g.id, string(i.kind)), Node: nodeName, GPUID: &g.id,
		Kind: i.kind, Class: i.class, Detail: i.detail,
	}
	if i.code != 0 {
		fault.Code = &i.code
	}
	if hit := f.moment(g, i.at.Add(-time.Second)).play().tenants; i.kind == events.FaultXID && len(hit) > 0 {
		fault.Workload, fault.ProcessID = &hit[0].workload, new(processID(hit[0].workload, g))
	}
	return fault
}

// report adds the GPU's device, processes and workloads to its node's measurement.
func (g gpu) report(m *events.Measurement, s scene, interval time.Duration) {
	d := events.Device{
		Vendor: events.VendorNVIDIA, DeviceIdentifier: g.uuid, DeviceIndex: &g.index, GPUID: g.id, Name: &g.model.name,
		IntervalMS: new(interval.Milliseconds()), Health: new(cmp.Or(s.health, events.HealthOK)), Allocations: []events.Allocation{},
	}
	var demand float64
	var used int64
	for _, t := range s.tenants {
		demand += max(t.demand, 0)
	}
	for _, t := range s.tenants {
		t.describe(m, &d)
		if t.bytes = min(t.bytes, g.model.bytes-used) &^ (1<<20 - 1); t.bytes > 0 && s.health != events.HealthLost {
			used += t.bytes
			m.Processes = append(m.Processes, g.process(t, max(t.demand, 0)*100/max(demand, 100)))
		}
	}
	if s.health != events.HealthLost {
		g.read(&d, min(demand, 100), used)
	}
	m.Devices = append(m.Devices, d)
}

func (g gpu) read(d *events.Device, busy float64, used int64) {
	share, clock, heat := busy/100, g.model.clockMHz, 31+0.41*busy
	if *d.Health == events.HealthThrottled {
		clock, heat = clock*6/10, 89
	}
	d.ComputeUtilization, d.MemoryUsed, d.MemoryTotalBytes = new(events.Percent(math.Round(busy))), new(events.Bytes(used)), &g.model.bytes
	d.PowerWatts, d.TemperatureCelsius = new(math.Round(g.model.watts*(0.11+0.82*share))), new(math.Round(heat))
	d.SMClockMHz, d.SMActivePercent = &clock, new(math.Round(busy*0.8))
}

func (g gpu) process(t tenant, served float64) events.Process {
	p := events.Process{
		Vendor: events.VendorNVIDIA, DeviceIdentifier: g.uuid, DeviceIndex: &g.index, GPUID: g.id, ProcessID: processID(t.workload, g),
		MemoryUsed: new(events.Bytes(t.bytes)), ComputeUtilization: new(events.Percent(math.Round(min(served, 100)))),
		Workload: &t.workload, UserName: &t.user, Program: &t.program,
	}
	if t.grantID != "" {
		p.GrantID = &t.grantID
	}
	return p
}

func (t tenant) describe(m *events.Measurement, d *events.Device) {
	if t.givenBy != "" {
		d.Allocations = append(d.Allocations, events.Allocation{Workload: t.workload, Source: t.givenBy})
	}
	if !slices.ContainsFunc(m.Workloads, func(w events.Workload) bool { return w.Workload == t.workload }) {
		m.Workloads = append(m.Workloads, events.Workload{
			Workload: t.workload, UserName: &t.user, Labels: map[string]string{"team": t.user}, Listens: t.listens,
		})
	}
}

func processID(workload string, g gpu) int64 {
	hash := uint64(g.number)
	for _, c := range []byte(workload) {
		hash = hash*31 + uint64(c)
	}
	return 2000 + int64(mix(hash)%4_000_000)
}
