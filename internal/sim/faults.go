package sim

import (
	"time"

	"github.com/gpuyard/gpuyard/libs/events"
)

// dailyFault is a fault that one part of the scenario has at the same time every day.
type dailyFault struct {
	part      int
	timeOfDay time.Duration
	kind      events.FaultKind
	class     events.FaultClass
	code      int64 // 0 if it has none
	detail    string
}

var dailyFaults = []dailyFault{
	{
		part:      partFailing,
		timeOfDay: lossAt,
		kind:      events.FaultXID,
		class:     events.ClassHardware,
		code:      79,
		detail:    "the GPU has fallen off the bus",
	},
	{
		part:      partFailing,
		timeOfDay: lossAt + time.Second,
		kind:      events.FaultLost,
		class:     events.ClassHardware,
		detail:    "the GPU does not answer",
	},
	{
		part:      partFailing,
		timeOfDay: lossAt + lossFor,
		kind:      events.FaultRecovered,
		class:     events.ClassInfo,
		detail:    "the GPU answers again",
	},
	{
		part:      partHot,
		timeOfDay: throttleAt,
		kind:      events.FaultThrottled,
		class:     events.ClassInfo,
		code:      0x40,
		detail:    "heat slows the GPU",
	},
	{
		part:      partLeaking,
		timeOfDay: crashAt,
		kind:      events.FaultXID,
		class:     events.ClassApplication,
		code:      31,
		detail:    "a kernel read memory that was not its own",
	},
}

// faults returns a GPU's faults after one time and up to another.
func (f *Fleet) faults(nodeName string, g gpu, after, until time.Time) (found []events.Event) {
	for _, daily := range dailyFaults {
		if daily.part != g.part() {
			continue
		}
		if at := lastAt(g, daily.timeOfDay, until); at.After(after) {
			found = append(found, f.fault(nodeName, g, daily, at))
		}
	}
	return found
}

// fault is the event of one occurrence of a daily fault.
func (f *Fleet) fault(nodeName string, g gpu, daily dailyFault, at time.Time) *events.Fault {
	fault := &events.Fault{
		Envelope: f.envelope(events.TypeFault, at, g.id, string(daily.kind)),
		Node:     nodeName,
		GPUID:    &g.id,
		Kind:     daily.kind,
		Class:    daily.class,
		Detail:   daily.detail,
	}
	if daily.code != 0 {
		fault.Code = &daily.code
	}

	// An XID names the workload that was running just before it.
	tenants := f.gpuAt(g, at.Add(-time.Second)).state().tenants
	if daily.kind == events.FaultXID && len(tenants) > 0 {
		fault.Workload = &tenants[0].workload
		fault.ProcessID = new(processID(tenants[0].workload, g))
	}
	return fault
}

// lastAt is the latest time, up to until, at which a GPU's timetable showed a time of day.
func lastAt(g gpu, timeOfDay time.Duration, until time.Time) time.Time {
	now := gpuAt{gpu: g, at: until}.timeOfDay()
	ago := (now - timeOfDay + day) % day
	return until.Add(-ago)
}
