// Package hardware tells which GPUs are behind a worker, and how they are doing.
//
// Stale measurements never eject a worker. Where they are missing or stale, only a
// recent hardware fault counts, and otherwise the worker's health check decides alone.
package hardware

import (
	"fmt"
	"maps"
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
	// maxFaults bounds the GPUs whose latest fault is kept.
	maxFaults = 100_000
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
	// Fault, if set, says why the worker must be out of service.
	Fault string
	// Throttled says that one of its GPUs runs slower than usual.
	Throttled bool
}

// Watch keeps the state of the fleet. It is safe for concurrent use.
type Watch struct {
	machine Machine

	mu     sync.Mutex
	fleet  *fleet.Fleet
	faults map[string]*events.Fault // the latest hardware fault of each GPU
}

// NewWatch returns a watch for a router that runs on the given machine.
func NewWatch(machine Machine) *Watch {
	return &Watch{machine: machine, fleet: fleet.New(), faults: map[string]*events.Fault{}}
}

// Apply takes in an event, and reports whether it is urgent that the workers be judged again.
func (w *Watch) Apply(e events.Event, now time.Time) (urgent bool) {
	w.mu.Lock()
	defer w.mu.Unlock()

	switch e := e.(type) {
	case *events.Measurement:
		before := countUnhealthy(w.fleet.Node(e.Node))
		node := w.fleet.Apply(e, now)
		return node != nil && countUnhealthy(node) != before
	case *events.Fault:
		urgent = w.trackFault(e, now)
	}

	applied := w.fleet.Apply(e, now) != nil
	return applied || urgent
}

// trackFault keeps a GPU's latest hardware fault until it recovers, and reports whether it kept this one.
func (w *Watch) trackFault(f *events.Fault, now time.Time) bool {
	if f.GPUID == nil || f.Imported || f.Time().After(now.Add(fleet.MaxSkew)) {
		return false
	}

	if f.Kind == events.FaultRecovered {
		delete(w.faults, *f.GPUID)
		return false
	}
	if f.Class != events.ClassHardware || len(w.faults) >= maxFaults {
		return false
	}
	w.faults[*f.GPUID] = f
	return true
}

// countUnhealthy counts the GPUs of a node, which may be nil, whose state is not OK.
func countUnhealthy(node *fleet.Node) (n int) {
	if node == nil {
		return 0
	}
	for _, gpu := range node.GPUs {
		if gpu.State != events.HealthOK {
			n++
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

// gpusOf returns a target's GPUs: those configured, else those found at its address, else perhaps those last known.
func (w *Watch) gpusOf(t Target, listeners []listener, now time.Time) []string {
	if len(t.Configured) > 0 {
		return t.Configured
	}
	if found := w.machine.findGPUs(t, listeners); found != nil {
		return found
	}

	// A broken GPU lists no processes, and a silent node nothing at all. Neither shows that the worker has moved.
	for _, id := range t.Known {
		gpu := w.fleet.GPU(id)
		if gpu != nil && (!gpu.Healthy() || !gpu.Node.Fresh(now)) {
			return t.Known
		}
	}
	return nil
}

// judge gives the verdict on one worker's GPUs.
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

// describe words a GPU's fault for the log and the routing records.
func describe(id string, state events.Health, fault *events.Fault) string {
	text := fmt.Sprintf("GPU %s is %s", id, state)
	if fault != nil && fault.Kind == events.FaultXID && fault.Code != nil {
		text += fmt.Sprintf(" (XID %d)", *fault.Code)
	}
	return text
}
