package fleet

import (
	"time"

	"github.com/gpuyard/gpuyard/libs/events"
)

const (
	// maxFaultAge is the age past which a fault event no longer takes a GPU out of service.
	// If the fault still holds, the device's health says so.
	maxFaultAge = 5 * time.Minute
	// maxFaultStates bounds how many GPUs' faults are remembered.
	maxFaultStates = 16 * MaxNodes
)

// faultState remembers a GPU's last hardware fault, or the undrain that overrode it.
type faultState struct {
	fault      *events.Fault // nil if none holds
	overridden bool          // an operator has undrained the GPU, so a reported health of faulty is ignored
	changedUS  int64         // the time of the last fault or undrain; earlier events are ignored

	// These two tell whether a later report of good health can be believed.
	confirmed   bool   // the producer has reported the device unhealthy since the change
	producerRun string // the producer's run at its latest measurement since the change
}

// health combines the health that a device reports with what is remembered of it.
func (s faultState) health(reported *events.Health) events.Health {
	health := events.HealthOK
	if reported != nil {
		health = *reported
	}
	if s.overridden && health == events.HealthFaulty {
		health = events.HealthOK
	}

	switch {
	case s.fault == nil || !healthy(health):
		return health
	case s.fault.Kind == events.FaultLost:
		return events.HealthLost
	case s.fault.Kind == events.FaultStalled:
		return events.HealthStalled
	}
	return events.HealthFaulty
}

func healthy(h events.Health) bool { return h == events.HealthOK || h == events.HealthThrottled }

// disables reports whether a fault takes its GPU out of service.
func disables(e *events.Fault) bool {
	switch e.Kind {
	case events.FaultThrottled:
		return false
	case events.FaultLost, events.FaultStalled:
		return true
	}
	return e.Class == events.ClassHardware
}

// faultStateToChange returns a GPU's state for an event of this time to change.
// It reports false if the event is older than the last change, or there is no room for one more GPU.
func (f *Fleet) faultStateToChange(gpuID string, timeUS int64) (faultState, bool) {
	state, known := f.faults[gpuID]
	hasRoom := known || len(f.faults) < maxFaultStates
	return state, hasRoom && timeUS >= state.changedUS
}

// applyFault reports whether the event changed its GPU's state.
func (f *Fleet) applyFault(e *events.Fault, now time.Time) bool {
	if e.GPUID == nil {
		return false
	}
	state, ok := f.faultStateToChange(*e.GPUID, e.TimeUnixUS)
	if !ok {
		return false
	}

	switch {
	case e.Kind == events.FaultRecovered:
		state.fault = nil
	case !disables(e):
		return false
	case now.Sub(e.Time()) > maxFaultAge:
		state.overridden = false // An earlier undrain does not cover this fault.
	default:
		state = faultState{fault: e}
	}

	state.changedUS = e.TimeUnixUS
	f.faults[*e.GPUID] = state
	return true
}

// applyUndrain overrides the faults of the event's GPUs.
func (f *Fleet) applyUndrain(e *events.Grant) {
	for _, id := range e.GPUIDs {
		if _, ok := f.faultStateToChange(id, e.TimeUnixUS); ok {
			f.faults[id] = faultState{overridden: true, changedUS: e.TimeUnixUS}
		}
	}
}

// applyHealth clears a GPU's fault or override when its producer reports it healthy. A fault is cleared only if
// the producer has seen the trouble first, or has restarted: otherwise it may just not have noticed.
func (f *Fleet) applyHealth(m *events.Measurement, device *events.Device) {
	state, known := f.faults[device.GPUID]
	if !known || device.Health == nil || m.TimeUnixUS <= state.changedUS {
		return
	}

	restarted := state.producerRun != "" && state.producerRun != m.SourceRun
	switch {
	case !healthy(*device.Health):
		state.confirmed = true
	case state.fault == nil || state.confirmed || restarted:
		state = faultState{changedUS: state.changedUS}
	}

	state.producerRun = m.SourceRun
	f.faults[device.GPUID] = state
}
