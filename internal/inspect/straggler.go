package inspect

import (
	"fmt"
	"math"
	"slices"

	"github.com/gpuyard/gpuyard/internal/optional"
	"github.com/gpuyard/gpuyard/libs/events"
)

// The causes of a straggler.
const (
	causeClock = "clock"
	causeHeat  = "heat"
	causePower = "power"
	causeLink  = "link"
)

var stragglerAdvice = map[string]string{
	causeClock: "Check the card's clock and power settings with nvidia-smi -q -d CLOCK,POWER,PERFORMANCE.",
	causeHeat:  "Check the card's cooling. Until then, drain it and restart the job without it.",
	causePower: "Check the card's power limit and supply. Until then, drain it and restart the job without it.",
	causeLink:  "Reset or reseat the card. Until then, drain it and restart the job without it.",
	"":         "No clock, heat or link shows why. Look at that rank's data, and at its share of the host's processors.",
}

func (c *check) findStragglers() {
	for _, j := range c.jobs {
		for _, h := range j.holdings {
			s := h.lag.suspicion
			if s == nil || s.lapsed || !s.lasted(c.rules.StragglerAfter) || !h.isCurrent(c.now) {
				continue
			}

			key := subject{kind: events.FindingStraggler, simulated: j.simulated, workload: j.workload, place: h.gpu.GPUID}
			if len(j.gang.holdings) > 1 && !c.isOpen(key) {
				c.offer(c.stragglerFinding(h, s))
			}
		}
	}
}

func (c *check) stragglerFinding(h *holding, s *suspicion) *events.Finding {
	own := s.own.means()
	peers := s.peers.means()
	cause, why := explainLag(s.symptom(), own, peers)

	others := fmt.Sprintf("%d other GPUs", s.count)
	if s.count == 1 {
		others = "the other GPU"
	}

	owner := c.describe(h.job.jobKey, nil)
	f := aboutJob(events.FindingStraggler, owner, []*gpu{h.gpu})
	f.SinceUnixUS = s.sinceUS
	f.Cause = text(&cause)
	f.Advice = stragglerAdvice[cause]
	f.Summary = fmt.Sprintf("%s has held back %s of %s for %s. %s.",
		c.gpuName(h.gpu.GPUID), others, h.job.gang.nameOr(owner), spanText(s.measured), why)

	for _, compared := range []signal{clockMHz, utilization, smActive, celsius, watts, pcieLanes, nvlinks} {
		addComparison(f, signalKeys[compared], own[compared], ofPeers, peers[compared])
	}
	addComparison(f, "apart_seconds", s.measured.Seconds(), ofThreshold, c.rules.StragglerAfter.Seconds())
	return f
}

// explainLag returns a straggler's cause, which may be empty, and words for what its readings show.
func explainLag(found symptom, own, peers figures) (cause, why string) {
	const hotterBy = 15

	switch found {
	case hasSlowClock:
		why = fmt.Sprintf("Its clock is %.0f%% below its peers'", 100*clockDeficit(own, peers))
		switch {
		case isHot(own) || own[celsius] >= peers[celsius]+hotterBy:
			return causeHeat, fmt.Sprintf("%s, and it is at %.0f °C", why, own[celsius])
		case isThrottled(own) && isKnown(own[celsius]):
			return causePower, why + ", and it is throttled without being hot"
		}
		return causeClock, why

	case hasWeakLink:
		if own[nvlinks] < peers[nvlinks] {
			return causeLink, fmt.Sprintf("It has %.0f NVLinks up, and they have %.0f", own[nvlinks], peers[nvlinks])
		}
		return causeLink, fmt.Sprintf("It has %.0f PCIe lanes, and they have %.0f", own[pcieLanes], peers[pcieLanes])
	}

	const apart = "They used to be in step, and now its %s is %.0f%% against their %.0f%%"
	if math.Abs(own[smActive]-peers[smActive]) > math.Abs(own[utilization]-peers[utilization]) {
		return "", fmt.Sprintf(apart, "SM activity", own[smActive], peers[smActive])
	}
	return "", fmt.Sprintf(apart, "utilisation", own[utilization], peers[utilization])
}

// stragglerResolution waits for half the span, so that a card which heats and cools by turns stays one finding.
func (c *check) stragglerResolution(f *events.Finding) string {
	if c.hasLeftAll(f) {
		return "The job has left that GPU."
	}
	h := c.holdingIn(f, firstGPU(f))
	if h == nil || h.lag.suspicion != nil {
		return ""
	}

	// A reading that showed the trouble must itself show the end of it.
	keepsLevel := func(s signal) bool { return h.lag.level[s].lasted(c.rules.StragglerAfter / 2) }
	wasApart := func(s signal) bool {
		e := evidenceOf(f, signalKeys[s])
		return e.Value != nil && e.Reference != nil && !isLevel(s, *e.Value, *e.Reference)
	}
	haveRecovered := func(signals ...signal) bool {
		isUnmended := func(s signal) bool { return wasApart(s) && !keepsLevel(s) }
		return slices.ContainsFunc(signals, keepsLevel) && !slices.ContainsFunc(signals, isUnmended)
	}

	var keepsUp bool
	switch optional.OrZero(f.Cause) {
	case causeClock, causeHeat, causePower:
		keepsUp = haveRecovered(clockMHz)
	case causeLink:
		keepsUp = haveRecovered(pcieLanes, nvlinks) || haveRecovered(loadSignals...)
	default:
		keepsUp = haveRecovered(loadSignals...)
	}

	if keepsUp {
		return "The GPU keeps up with its peers again."
	}
	return ""
}
