package inspect

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gpuyard/gpuyard/internal/fleet"
	"github.com/gpuyard/gpuyard/internal/optional"
	"github.com/gpuyard/gpuyard/libs/events"
)

const (
	// causeWait is how long a broken card waits for an event that is missing from its story.
	causeWait = 3 * time.Second
	// recentFault is how long a fault event is kept at hand. The fleet remembers one that lasts.
	recentFault = 5 * time.Minute
	// xidExplains is how long after an XID another fault counts as its consequence.
	xidExplains = time.Minute
	maxFaults   = 16 * fleet.MaxNodes

	// These keys of evidence tell a restarted inspector what the fleet knew.
	keyLost     = "lost"
	keyNodeGPUs = "node_gpus"
)

// noteFault keeps a GPU's latest hardware fault, or an XID just before it, which says more.
func (in *Inspector) noteFault(e *events.Fault, arrived time.Time) {
	id := optional.OrZero(e.GPUID)
	isOwn := isName(id) && isName(e.Node) && strings.HasPrefix(id, e.Node+"/")
	if !isOwn || e.Class != events.ClassHardware || arrived.Sub(e.Time()) > recentFault {
		return
	}

	kept := in.faults[id]
	switch {
	case kept == nil && len(in.faults) >= maxFaults:
	case kept == nil || e.Time().Sub(kept.Time()) > xidExplains:
		in.faults[id] = e
	case kept.Kind != events.FaultXID && e.Kind == events.FaultXID:
		in.faults[id] = e
	}
}

// findFaults opens a finding for each card whose work must leave because of a fault. A slice has that of its card.
func (c *check) findFaults() {
	before := c.waits
	c.waits = map[string]faultWait{}
	consider := func(nodeName, gpuID string, simulated bool) {
		verdict := c.fleet.Judge(gpuID, c.now)
		if verdict.Leave != events.CauseFault {
			return
		}

		wait, isOver := c.waitOn(before[gpuID], c.nodes[nodeName], c.tellingFault(gpuID, verdict))
		c.waits[gpuID] = wait
		if isOver {
			c.offerFault(nodeName, gpuID, simulated, verdict)
		}
	}

	for name, n := range c.nodes {
		// The fleet's node also has the faults and undrains since the measurement.
		for _, g := range c.fleet.Node(name).GPUs {
			if g.Broken() && g.ParentGPUID == nil && c.gpus[g.GPUID] != nil {
				consider(name, g.GPUID, n.Measurement.Simulated)
			}
		}
	}

	// A card may fail before it is first measured.
	for id, fault := range c.faults {
		if c.gpus[id] == nil {
			consider(fault.Node, id, fault.Simulated)
		}
	}
}

// faultWait is a broken card's wait for the rest of its story. Faults and measurements come on separate streams, and
// it takes the one to say why, and the other to say whose jobs were hit.
type faultWait struct {
	since      time.Time
	measuredUS int64 // the time of its node's latest measurement
}

// waitOn goes on with a wait. It lasts for as long as measurements from before the fault keep coming.
func (c *check) waitOn(wait faultWait, n *node, fault *events.Fault) (_ faultWait, isOver bool) {
	isBehind := fault != nil && (n == nil || !n.Fresh(fault.Time()))
	isExplained := fault != nil && fault.Kind != events.FaultLost

	var measuredUS int64
	if n != nil {
		measuredUS = n.Measurement.TimeUnixUS
	}
	if wait.since.IsZero() || (isBehind && measuredUS != wait.measuredUS) {
		wait = faultWait{since: c.now, measuredUS: measuredUS}
	}
	return wait, (isExplained && !isBehind) || c.now.Sub(wait.since) >= causeWait
}

func (c *check) tellingFault(gpuID string, verdict fleet.Verdict) *events.Fault {
	kept := c.faults[gpuID]
	if kept != nil && verdict.Fault != nil && verdict.Fault.Time().Sub(kept.Time()).Abs() <= xidExplains {
		return kept
	}
	return verdict.Fault
}

func (c *check) offerFault(nodeName, gpuID string, simulated bool, verdict fleet.Verdict) {
	if c.isOpen(subject{kind: events.FindingFault, simulated: simulated, place: gpuID}) {
		return
	}

	f := &events.Finding{
		Kind:        events.FindingFault,
		Node:        nodeName,
		GPUIDs:      []string{gpuID},
		SinceUnixUS: c.now.UnixMicro(),
		Summary:     fmt.Sprintf("%s is %s.", c.gpuName(gpuID), verdict.State),
		Advice:      "Run gpuyard doctor on " + nodeName + ". The card may need a reset, or the node a reboot.",
	}
	f.Simulated = simulated

	fault := c.tellingFault(gpuID, verdict)
	if fault != nil {
		c.describeFault(f, fault)
	}

	f.Affected = c.hitBy(f, fault)
	if len(f.Affected) > 0 {
		f.Summary += " It was running " + namesOf(f.Affected) + "."
	}

	if verdict.State == events.HealthLost {
		addFigure(f, keyLost, 1)
	}
	if n := c.nodes[nodeName]; n != nil {
		addFigure(f, keyNodeGPUs, float64(len(n.cards())))
	}
	c.offer(f)
}

// describeFault words a finding by its fault. A producer writes them as "what; advice: the kernel's line".
func (c *check) describeFault(f *events.Finding, fault *events.Fault) {
	f.SinceUnixUS = fault.TimeUnixUS
	f.Cause = text((*string)(&fault.Kind))
	addFigure(f, "fault_code", number(fault.Code))

	what, advice, _ := strings.Cut(optional.OrZero(text(&fault.Detail)), "; ")
	advice, _, _ = strings.Cut(advice, ": ")
	if advice != "" {
		f.Advice = sentence(advice)
	}

	f.Summary = c.gpuName(firstGPU(f)) + " has failed"
	if fault.Kind == events.FaultXID && fault.Code != nil {
		f.Summary += fmt.Sprintf(" with XID %d", *fault.Code)
	}
	if what = cmp.Or(what, optional.OrZero(f.Cause)); what != "" {
		f.Summary += ": " + strings.TrimSuffix(what, ".")
	}
	f.Summary += "."
}

// hitBy lists the jobs on a card and its slices, and the one that the driver named.
func (c *check) hitBy(f *events.Finding, fault *events.Fault) []events.AffectedWorkload {
	var places []*gpu
	if n := c.nodes[f.Node]; n != nil {
		places = slices.DeleteFunc(slices.Clone(n.gpus), func(g *gpu) bool {
			return g.GPUID != firstGPU(f) && optional.OrZero(g.ParentGPUID) != firstGPU(f)
		})
	}
	hit := c.affected(places, f.SinceUnixUS)

	if fault != nil && isName(optional.OrZero(fault.Workload)) {
		isNamed := func(w events.AffectedWorkload) bool { return w.Workload == *fault.Workload }
		if !slices.ContainsFunc(hit, isNamed) {
			hit = append(hit, c.describe(jobKey{*fault.Workload, f.Simulated}, nil))
		}
	}
	return hit
}

// faultResolution takes no silence for an answer: a card whose producer stops stays as it was.
func (c *check) faultResolution(f *events.Finding) string {
	n := c.nodes[f.Node]
	if n == nil || !n.Fresh(c.now) || n.Measurement.TimeUnixUS <= f.SinceUnixUS {
		return c.overrideOf(f)
	}

	verdict := c.fleet.Judge(firstGPU(f), c.now)
	switch {
	case c.gpus[firstGPU(f)] != nil && verdict.Healthy():
		return cmp.Or(c.overrideOf(f), "The card is well again.")
	case c.gpus[firstGPU(f)] == nil && verdict.Leave != events.CauseFault && c.isWhole(n, f):
		return "The card has been replaced."
	}
	return ""
}

// overrideOf gives the resolution of a fault that an operator has overridden, or "".
func (c *check) overrideOf(f *events.Finding) string {
	if g := c.fleet.GPU(firstGPU(f)); g != nil && g.Overridden && g.Healthy() {
		return "An operator has undrained the card."
	}
	return ""
}

// isWhole reports whether a node has as many cards as when one failed, and all are well. A dead card that a reboot
// merely hides has not been replaced.
func (c *check) isWhole(n *node, f *events.Finding) bool {
	cards := n.cards()
	isUnwell := func(g *gpu) bool { return !c.fleet.Judge(g.GPUID, c.now).Healthy() }
	return float64(len(cards)) >= max(1, optional.OrZero(evidenceOf(f, keyNodeGPUs).Value)) && !slices.ContainsFunc(cards, isUnwell)
}
