package fleet

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/gpuyard/gpuyard/libs/client/grants"
	"github.com/gpuyard/gpuyard/libs/events"
)

const (
	// maxFaultAge is how long a fault event counts by itself. If the fault lasts, the device's health says so.
	maxFaultAge = 5 * time.Minute
	// maxHistories bounds how many GPUs are remembered. A further one is unmeasured.
	maxHistories = 16 * MaxNodes
)

// history is what is remembered of one GPU. Measurements and faults come on separate streams, and either may be
// ahead. So it goes by the events' own times, and not by the order of their arrival.
type history struct {
	touched time.Time // when it last changed, by our clock

	// From the health that its producer reports.
	reported    events.Health
	reportedUS  int64
	hadReadings bool // that report came with readings
	wasFaulty   bool // it has been reported faulty, and not well since
	wellUS      int64
	brokenUS    int64
	run         string
	restartUS   int64 // the first report of the producer's present run, if an earlier run is known

	// From fault events.
	hardware        heldFault     // the latest hardware fault other than lost
	lost            heldFault     // the latest loss of the card itself
	outage          *events.Fault // the latest failure to measure it
	lastFaultUS     int64         // of the latest hardware fault or loss, even one that has ended
	libraryFailedUS int64         // the latest outage that was reported as a loss
	recoveredUS     int64
	mendedUS        int64 // the latest recovery that ended more than an outage

	// From operators.
	drain      *grants.Drain
	drainUS    int64 // the latest drain or undrain
	overrideUS int64 // the latest undrain that named the card

	// From actions.
	emptied bool
}

// heldFault is a fault event that has not been seen to end.
type heldFault struct {
	event *events.Fault
	// fresh says that it was recent when it came. An older one only explains the health that the device reports.
	fresh bool
}

// historyToChange finds or adds a GPU's history. It returns nil if there is no room for one more.
func (f *Fleet) historyToChange(gpuID string, now time.Time) *history {
	h := f.histories[gpuID]
	if h == nil {
		if len(f.histories) >= maxHistories {
			return nil
		}
		h = &history{}
		f.histories[gpuID] = h
	}

	h.touched = now
	return h
}

func (f *Fleet) historyOrBlank(gpuID string) *history {
	if h := f.histories[gpuID]; h != nil {
		return h
	}
	return &history{}
}

// condition returns the GPU's state, and the event that explains it if one is known.
func (h *history) condition() (events.Health, *events.Fault) {
	reportedLost := h.reported == events.HealthLost && !h.lostByOutage()

	switch {
	case reportedLost || h.counts(h.lost):
		return events.HealthLost, cmp.Or(h.hardware.event, h.lost.event) // An XID says more than the loss.
	case h.counts(h.hardware) || (h.wasFaulty && !h.overridden()):
		return events.HealthFaulty, h.hardware.event
	case h.inOutage():
		return events.HealthUnmeasured, h.outage
	case h.reported == events.HealthFaulty:
		return events.HealthOK, nil // An operator has overridden it.
	case healthy(h.reported):
		return h.reported, nil
	}
	return events.HealthUnmeasured, h.outage
}

// counts reports whether a fault event by itself keeps the GPU out of service.
func (h *history) counts(held heldFault) bool {
	return held.fresh && held.event.TimeUnixUS > h.overrideUS
}

// overridden reports whether an undrain of the card holds: it has since been neither well nor had a new fault.
func (h *history) overridden() bool {
	return h.overrideUS > 0 && h.overrideUS >= max(h.wellUS, h.lastFaultUS)
}

// inOutage reports whether the GPU has been neither read nor said to have recovered since its latest outage began.
func (h *history) inOutage() bool {
	if h.outage == nil || h.outage.TimeUnixUS <= max(h.recoveredUS, h.wellUS) {
		return false
	}
	return !h.readWhileFaultyAfter(h.outage)
}

// readWhileFaultyAfter reports whether the card has answered since an event, and is faulty. No recovery announces that.
func (h *history) readWhileFaultyAfter(e *events.Fault) bool {
	return h.reported == events.HealthFaulty && h.hadReadings && h.reportedUS > e.TimeUnixUS
}

// lostByOutage reports whether a health of lost is only a released producer's word for a library that fails.
func (h *history) lostByOutage() bool {
	beganUS := h.libraryFailedUS
	if beganUS == 0 {
		return false
	}

	endedBeforeReport := beganUS <= h.recoveredUS && h.recoveredUS <= h.reportedUS
	lostSince := h.lost.event != nil && h.lost.event.TimeUnixUS > beganUS
	return !endedBeforeReport && !lostSince
}

// report takes in the health that a producer gave at a time. Nil is unknown, and says nothing against the GPU.
func (h *history) report(health *events.Health, hadReadings bool, timeUS int64, run string) {
	if h.run != "" && h.run != run {
		h.restartUS = timeUS
	}
	h.run = run
	h.reportedUS = timeUS
	h.hadReadings = hadReadings

	if health == nil {
		h.reported = events.HealthOK
		h.wasFaulty = false
		return
	}

	h.reported = *health
	switch {
	case healthy(*health):
		h.wellUS = timeUS
		h.wasFaulty = false
	case broken(*health):
		h.brokenUS = timeUS
		h.wasFaulty = h.wasFaulty || *health == events.HealthFaulty
	}
	h.dropEndedFaults()
}

// dropEndedFaults ends a fault once the GPU is reported well, if the producer had seen the trouble first or has
// restarted. Otherwise it may just not have noticed yet, and is believed only after maxFaultAge.
func (h *history) dropEndedFaults() {
	if h.lost.event != nil && h.readWhileFaultyAfter(h.lost.event) {
		h.lost = heldFault{}
	}

	for _, held := range []*heldFault{&h.hardware, &h.lost} {
		if held.event == nil || h.wellUS <= held.event.TimeUnixUS {
			continue
		}

		faultUS := held.event.TimeUnixUS
		seen := faultUS <= h.brokenUS && h.brokenUS < h.wellUS
		if seen || h.restartUS > faultUS || h.wellUS-faultUS > maxFaultAge.Microseconds() {
			*held = heldFault{}
		}
	}
}

// bearsOnVerdict leaves out the faults of a whole node, of an application, and those that only inform.
func bearsOnVerdict(e *events.Fault) bool {
	if e.GPUID == nil || e.Kind == events.FaultThrottled {
		return false
	}
	return e.Kind == events.FaultRecovered || isOutage(e) || e.Class == events.ClassHardware
}

// libraryFailures begin the details with which a released producer reports cards as lost when it is NVML, or the
// process that calls it, that fails. Those texts never change.
var libraryFailures = []string{
	"the NVML ",
	"the NVIDIA driver is not loaded",
	"the NVIDIA driver refuses this user",
	"the NVIDIA driver has no GPU for this process",
	"the library is not NVML",
	"NVML fails with code",
	"NVML is absent",
	"start the NVML process",
}

// isOutage reports whether a fault is a failure to measure, whatever its class.
func isOutage(e *events.Fault) bool {
	if e.Kind == events.FaultLost {
		return slices.ContainsFunc(libraryFailures, func(text string) bool { return strings.HasPrefix(e.Detail, text) })
	}
	return e.Kind == events.FaultStalled || e.Kind == events.FaultUnmeasured
}

// noteFault takes in a fault that bears on the verdict.
func (h *history) noteFault(e *events.Fault, now time.Time) {
	switch {
	case e.Kind == events.FaultRecovered:
		h.noteRecovery(e.TimeUnixUS)
	case isOutage(e):
		if h.outage == nil || e.TimeUnixUS >= h.outage.TimeUnixUS {
			h.outage = e
		}
		if e.Kind == events.FaultLost {
			h.libraryFailedUS = max(h.libraryFailedUS, e.TimeUnixUS)
		}
	case e.Kind == events.FaultLost:
		h.hold(&h.lost, e, h.recoveredUS, now)
	default:
		h.hold(&h.hardware, e, h.mendedUS, now)
	}
}

// hold keeps a fault, unless it is from before the last of its sort or the time at which those ended.
func (h *history) hold(held *heldFault, e *events.Fault, endedUS int64, now time.Time) {
	if e.TimeUnixUS < endedUS || (held.event != nil && e.TimeUnixUS < held.event.TimeUnixUS) {
		return
	}

	*held = heldFault{event: e, fresh: now.Sub(e.Time()) <= maxFaultAge}
	h.lastFaultUS = max(h.lastFaultUS, e.TimeUnixUS)
	h.dropEndedFaults()
}

// noteRecovery ends an outage and a loss. It ends any other hardware fault only if there was no outage, since after
// one it says no more than that the card can be read again.
func (h *history) noteRecovery(timeUS int64) {
	if timeUS < h.recoveredUS {
		return
	}

	endsOutage := h.outage != nil && h.outage.TimeUnixUS > h.recoveredUS
	unreadable := h.reported == events.HealthStalled || h.reported == events.HealthUnmeasured
	h.recoveredUS = timeUS
	h.lost.endBy(timeUS)

	if !endsOutage && !unreadable {
		h.mendedUS = timeUS
		h.hardware.endBy(timeUS)
	}
}

func (held *heldFault) endBy(timeUS int64) {
	if held.event != nil && held.event.TimeUnixUS <= timeUS {
		*held = heldFault{}
	}
}
