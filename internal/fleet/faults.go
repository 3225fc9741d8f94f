package fleet

import (
	"time"

	"github.com/gpuyard/gpuyard/libs/events"
)

const (
	// oldFault is the age past which a fault is history. If it still holds, the device's health says so.
	oldFault   = 5 * time.Minute
	maxLatches = 16 * MaxNodes
)

// latch remembers a GPU's last hardware fault, or the undrain that lifted it.
type latch struct {
	fault     *events.Fault
	lifted    bool
	confirmed bool   // the producer has reported the device unwell since
	run       string // of the producer, at its first tick since
	changedUS int64
}

func (l latch) state(reported *events.Health) (events.Health, *events.Fault) {
	health := events.HealthOK
	if reported != nil && (!l.lifted || *reported != events.HealthFaulty) {
		health = *reported
	}
	switch {
	case l.fault == nil || unwell(health):
		return health, l.fault
	case l.fault.Kind == events.FaultLost:
		return events.HealthLost, l.fault
	case l.fault.Kind == events.FaultStalled:
		return events.HealthStalled, l.fault
	}
	return events.HealthFaulty, l.fault
}

func unwell(h events.Health) bool { return h != events.HealthOK && h != events.HealthThrottled }

// transient reports a fault that a recovery lifts.
func transient(f *events.Fault) bool {
	return f.Kind == events.FaultLost || f.Kind == events.FaultStalled
}

// fault reports whether the event changed a latch.
func (f *Fleet) fault(e *events.Fault, now time.Time) bool {
	if e.GPUID == nil {
		return false
	}
	l, known := f.faults[*e.GPUID]
	switch {
	case e.TimeUnixUS < l.changedUS || !known && len(f.faults) >= maxLatches:
		return false
	case e.Kind == events.FaultRecovered:
		l.fault = nil
	case e.Kind == events.FaultThrottled || e.Class != events.ClassHardware && !transient(e):
		return false
	case now.Sub(e.Time()) > oldFault:
		l.lifted = false
	default:
		l = latch{fault: e}
	}
	l.changedUS = e.TimeUnixUS
	f.faults[*e.GPUID] = l
	return true
}

func (f *Fleet) undrain(e *events.Grant) {
	for _, id := range e.GPUIDs {
		if l, known := f.faults[id]; e.TimeUnixUS >= l.changedUS && (known || len(f.faults) < maxLatches) {
			f.faults[id] = latch{lifted: true, changedUS: e.TimeUnixUS}
		}
	}
}

// observe ends a latch when the producer, having seen the trouble or having started anew, finds the device well.
func (f *Fleet) observe(m *events.Measurement, d *events.Device) {
	l, latched := f.faults[d.GPUID]
	if !latched || d.Health == nil || m.TimeUnixUS <= l.changedUS {
		return
	}
	switch {
	case unwell(*d.Health):
		l.confirmed = true
	case l.fault == nil || l.confirmed || l.run != "" && l.run != m.SourceRun:
		l = latch{changedUS: l.changedUS}
	}
	l.run = m.SourceRun
	f.faults[d.GPUID] = l
}
