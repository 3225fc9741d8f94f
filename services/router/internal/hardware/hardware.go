// Package hardware tells which GPUs are behind a worker, and how they are doing.
//
// Only news takes a worker out. Where measurements are missing or stale, the
// verdict is that nothing is wrong, and the worker's health check decides alone.
package hardware

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/gpuyard/gpuyard/internal/fleet"
	"github.com/gpuyard/gpuyard/libs/events"
)

const (
	// faultLife is how long a fault counts on a node that sends no measurements.
	faultLife = time.Minute
	// forgetAfter is how long a silent node is kept.
	forgetAfter = time.Hour
	maxFaults   = 100_000
)

// Target is a worker to be judged.
type Target struct {
	// Configured lists its GPUs. If it is empty, they are looked for by address.
	Configured []string
	// Hosts are its name and addresses, and Port its port.
	Hosts []string
	Port  string
	// Known is the GPUs of its last verdict.
	Known []string
}

// Verdict is the state of a worker's hardware.
type Verdict struct {
	// GPUs is nil if they are unknown.
	GPUs []string
	// Fault, if set, takes the worker out.
	Fault     string
	Throttled bool
}

// Watch keeps the state of the fleet. It is safe for concurrent use.
type Watch struct {
	machine Machine
	mu      sync.Mutex
	fleet   *fleet.Fleet
	faults  map[string]*events.Fault // the latest hardware fault of each GPU
}

// NewWatch returns a watch for a router that runs on the given machine.
func NewWatch(machine Machine) *Watch {
	return &Watch{machine: machine, fleet: fleet.New(), faults: map[string]*events.Fault{}}
}

// Apply takes in an event, and reports whether it is urgent that the workers be judged again.
func (w *Watch) Apply(e events.Event, now time.Time) (urgent bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if m, ok := e.(*events.Measurement); ok {
		before := unhealthy(w.fleet.Node(m.Node))
		node := w.fleet.Apply(e, now)
		return node != nil && unhealthy(node) != before
	}
	if f, ok := e.(*events.Fault); ok && f.GPUID != nil && !f.Imported && !f.Time().After(now.Add(fleet.MaxSkew)) {
		if f.Kind == events.FaultRecovered {
			delete(w.faults, *f.GPUID)
		} else if f.Class == events.ClassHardware && len(w.faults) < maxFaults {
			w.faults[*f.GPUID], urgent = f, true
		}
	}
	return w.fleet.Apply(e, now) != nil || urgent
}

func unhealthy(node *fleet.Node) (n int) {
	if node != nil {
		for _, gpu := range node.GPUs {
			if gpu.State != events.HealthOK {
				n++
			}
		}
	}
	return n
}

// Judge gives a verdict for each target.
func (w *Watch) Judge(targets []Target, now time.Time) []Verdict {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.fleet.Forget(now.Add(-forgetAfter))
	maps.DeleteFunc(w.faults, func(_ string, f *events.Fault) bool { return now.Sub(f.Time()) > faultLife })
	listeners := w.listeners(now)
	verdicts := make([]Verdict, len(targets))
	for i, t := range targets {
		verdicts[i] = w.judge(w.gpusOf(t, listeners[t.Port], now), now)
	}
	return verdicts
}

func (w *Watch) gpusOf(t Target, listeners []listener, now time.Time) []string {
	if len(t.Configured) > 0 {
		return t.Configured
	}
	if found := w.machine.find(t, listeners); found != nil {
		return found
	}
	// A broken GPU lists no processes, and a silent node nothing at all. Neither shows that the worker has moved.
	if slices.ContainsFunc(t.Known, func(id string) bool {
		gpu := w.fleet.GPU(id)
		return gpu != nil && (!gpu.Healthy() || !gpu.Node.Fresh(now))
	}) {
		return t.Known
	}
	return nil
}

func (w *Watch) judge(gpus []string, now time.Time) Verdict {
	v := Verdict{GPUs: gpus}
	for _, id := range gpus {
		switch gpu := w.fleet.GPU(id); {
		case gpu == nil || !gpu.Node.Fresh(now):
			if fault := w.faults[id]; fault != nil {
				v.Fault = describe(id, events.HealthFaulty, fault)
			}
		case gpu.State == events.HealthThrottled:
			v.Throttled = true
		case gpu.State == events.HealthFaulty || gpu.State == events.HealthLost || gpu.Fault != nil:
			v.Fault = describe(id, gpu.State, gpu.Fault)
		}
	}
	return v
}

func describe(id string, state events.Health, fault *events.Fault) string {
	text := fmt.Sprintf("GPU %s is %s", id, state)
	if fault != nil && fault.Kind == events.FaultXID && fault.Code != nil {
		text += fmt.Sprintf(" (XID %d)", *fault.Code)
	}
	return text
}
