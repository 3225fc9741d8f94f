// Package inspect holds the rules that turn events into findings. It does no I/O and reads no clock.
//
// [Inspector.Apply] only gathers evidence, by the events' own times, so history and live events are read alike.
// [Inspector.Check] decides. A finding opens only on evidence that is fresh, and closes only on evidence that the
// trouble is over: missing data does neither. Closing needs nothing but the finding and recent events, so the open
// findings are all that must outlast a restart.
//
// Each kind has a file, with one function that finds it and one that says when it is over. [Replay] runs the same
// rules over a past job.
package inspect

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/gpuyard/gpuyard/internal/fleet"
	"github.com/gpuyard/gpuyard/internal/optional"
	"github.com/gpuyard/gpuyard/libs/events"
)

const (
	// maxOpen bounds the open findings, and maxOpenOnNode those of one node. Further ones wait for room.
	maxOpen       = 50_000
	maxOpenOnNode = 256

	// forgetAfter is how long a silent node, or the name of a job that is not seen, is remembered.
	forgetAfter = 7 * 24 * time.Hour
	// expireAfter is how long a finding stays open with no data at all. By then its node is forgotten.
	expireAfter = forgetAfter + time.Hour
)

// rule is one kind of finding.
type rule struct {
	kind events.FindingKind
	// find offers what holds now.
	find func(*check)
	// resolution says why a finding is over, or is empty if it is not known to be.
	resolution func(*check, *events.Finding) string
}

// allRules are in the order of urgency.
var allRules = []rule{
	{kind: events.FindingFault, find: (*check).findFaults, resolution: (*check).faultResolution},
	{kind: events.FindingSilent, find: (*check).findSilent, resolution: (*check).silentResolution},
	{kind: events.FindingHung, find: (*check).findHung, resolution: (*check).hungResolution},
	{kind: events.FindingStraggler, find: (*check).findStragglers, resolution: (*check).stragglerResolution},
	{kind: events.FindingLeak, find: (*check).findLeaks, resolution: (*check).leakResolution},
	{kind: events.FindingExceeded, find: (*check).findExceeded, resolution: (*check).exceededResolution},
	{kind: events.FindingIdle, find: (*check).findIdle, resolution: (*check).idleResolution},
}

// Kinds lists the kinds of finding, the most urgent first.
func Kinds() []events.FindingKind {
	kinds := make([]events.FindingKind, len(allRules))
	for i, r := range allRules {
		kinds[i] = r.kind
	}
	return kinds
}

// Inspector holds the evidence and the open findings. It is not safe for concurrent use.
// The findings that it returns never change, and may be kept and shared.
type Inspector struct {
	rules Rules
	fleet *fleet.Fleet

	nodes   map[string]*node // by name
	gpus    map[string]*gpu  // by id
	jobs    map[jobKey]*job
	gangs   map[jobKey]*gang // those of pods, by their names
	reports map[jobKey]*jobReport
	grants  grantTable
	growth  map[string]*growth       // by GPU id
	faults  map[string]*events.Fault // the most telling recent one, by GPU id
	waits   map[string]faultWait     // of the broken cards, by id

	open       map[subject]*openFinding
	openOnNode map[string]int
}

// subject is what a finding is about. Each has one open finding at most.
type subject struct {
	kind      events.FindingKind
	simulated bool
	workload  string
	place     string // a GPU's id, or a node's name
}

type openFinding struct {
	*events.Finding
	heard time.Time // when there last were data on it
}

// New returns an inspector that has seen nothing.
func New(rules Rules) *Inspector {
	return &Inspector{
		rules:      rules.WithDefaults(),
		fleet:      fleet.New(),
		nodes:      map[string]*node{},
		gpus:       map[string]*gpu{},
		jobs:       map[jobKey]*job{},
		gangs:      map[jobKey]*gang{},
		reports:    map[jobKey]*jobReport{},
		grants:     newGrantTable(),
		growth:     map[string]*growth{},
		faults:     map[string]*events.Fault{},
		open:       map[subject]*openFinding{},
		openOnNode: map[string]int{},
	}
}

// Apply takes in an event that arrived at a time. It ignores one that is imported, or dated in the future.
func (in *Inspector) Apply(e events.Event, arrived time.Time) {
	if e.Head().Imported || e.Head().Time().After(arrived.Add(fleet.MaxSkew)) {
		return
	}

	switch e := e.(type) {
	case *events.Measurement:
		in.applyMeasurement(e, arrived)
	case *events.Trend:
		in.applyTrend(e)
	case *events.Job:
		in.applyJob(e, arrived)
	case *events.Fault:
		in.fleet.Apply(e, arrived)
		in.noteFault(e, arrived)
	case *events.Grant:
		in.fleet.Apply(e, arrived)
		in.grants.apply(e, arrived)
	case *events.Action:
		in.fleet.Apply(e, arrived)
	}
}

// Hearing is the span in which the caller is sure that it has missed no measurement. Only within it can a node be
// silent, so the zero value finds none.
type Hearing struct {
	Since time.Time
	Until time.Time
}

// check is one call of Check.
type check struct {
	*Inspector
	now     time.Time
	hearing Hearing
	found   []*events.Finding
}

// Check closes the findings that are over and opens those that are due, and returns their events in that order.
// The events lack a source.
func (in *Inspector) Check(now time.Time, hearing Hearing) []*events.Finding {
	c := &check{Inspector: in, now: now, hearing: hearing}
	closed := c.closeResolved()

	for _, r := range allRules {
		r.find(c)
	}
	slices.SortFunc(c.found, compareFindings)
	return append(closed, c.found...)
}

func (c *check) closeResolved() (closed []*events.Finding) {
	for key, f := range c.open {
		if c.hasDataOn(f.Finding) {
			f.heard = c.now
		}

		resolution := ""
		if i := urgency(f.Kind); i < len(allRules) {
			resolution = allRules[i].resolution(c, f.Finding)
		}
		if resolution == "" && c.now.Sub(f.heard) > expireAfter {
			resolution = "Nothing has been measured there for 7 days, so the hardware counts as retired."
		}
		if resolution == "" {
			continue
		}

		delete(c.open, key)
		c.openOnNode[f.Node]--
		closed = append(closed, closing(*f.Finding, resolution, c.now))
	}

	slices.SortFunc(closed, compareFindings)
	return closed
}

// hasDataOn reports whether anything that a finding is about has a fresh measurement.
func (c *check) hasDataOn(f *events.Finding) bool {
	return slices.ContainsFunc(f.GPUIDs, func(id string) bool {
		g := c.gpus[id]
		return g != nil && g.Node.Fresh(c.now)
	})
}

// closing makes the event that closes a finding.
func closing(f events.Finding, resolution string, now time.Time) *events.Finding {
	closedUS := max(now.UnixMicro(), f.OpenedUnixUS+1) // Another replica's clock may have opened it.

	f.State = events.FindingClosed
	f.ClosedUnixUS = &closedUS
	f.Resolution = &resolution
	f.Envelope = envelopeOf(&f, closedUS)
	return &f
}

// isOpen lets a rule skip the wording of a finding that exists.
func (c *check) isOpen(s subject) bool { return c.open[s] != nil }

// offer opens a finding, unless its subject has one or there is no room.
func (c *check) offer(f *events.Finding) {
	key := subjectOf(f)
	if c.isOpen(key) || len(c.open) >= maxOpen || c.openOnNode[f.Node] >= maxOpenOnNode {
		return
	}

	f.State = events.FindingOpen
	f.OpenedUnixUS = c.now.UnixMicro()
	f.SinceUnixUS = min(f.SinceUnixUS, f.OpenedUnixUS)
	f.FindingID = events.ContentID(
		string(key.kind), strconv.FormatBool(key.simulated), key.workload, key.place, strconv.FormatInt(f.OpenedUnixUS, 10),
	)
	f.Envelope = envelopeOf(f, f.OpenedUnixUS)

	f.GPUIDs = listed(f.GPUIDs)
	f.Affected = firstOf(f.Affected, maxAffected)
	f.Evidence = append([]events.Evidence{}, f.Evidence...)

	c.open[key] = &openFinding{Finding: f, heard: c.now}
	c.openOnNode[f.Node]++
	c.found = append(c.found, f)
}

// envelopeOf derives the event's id from the finding, so that sending it again gives the same event.
func envelopeOf(f *events.Finding, timeUS int64) events.Envelope {
	return events.Envelope{
		ID:         events.ContentID(f.FindingID, string(f.State)),
		Type:       events.TypeFinding,
		TimeUnixUS: timeUS,
		Simulated:  f.Simulated,
	}
}

func subjectOf(f *events.Finding) subject {
	s := subject{kind: f.Kind, simulated: f.Simulated}
	switch f.Kind {
	case events.FindingSilent:
		s.place = f.Node
	case events.FindingFault, events.FindingLeak:
		s.place = firstGPU(f)
	case events.FindingStraggler:
		s.workload = optional.OrZero(f.Workload)
		s.place = firstGPU(f)
	case events.FindingIdle, events.FindingHung, events.FindingExceeded:
		s.workload = optional.OrZero(f.Workload)
	default:
		s.place = f.FindingID // A later version opened it.
	}
	return s
}

func firstGPU(f *events.Finding) string {
	if len(f.GPUIDs) == 0 {
		return ""
	}
	return f.GPUIDs[0]
}

// urgency is a kind's place in allRules. One that a later version stored comes after them all.
func urgency(kind events.FindingKind) int {
	if i := slices.IndexFunc(allRules, func(r rule) bool { return r.kind == kind }); i >= 0 {
		return i
	}
	return len(allRules)
}

func compareFindings(a, b *events.Finding) int {
	return cmp.Or(
		cmp.Compare(urgency(a.Kind), urgency(b.Kind)),
		cmp.Compare(a.Node, b.Node),
		cmp.Compare(a.FindingID, b.FindingID),
	)
}

// Restore replaces the open findings with those that were stored.
func (in *Inspector) Restore(open []*events.Finding, now time.Time) {
	before := in.open
	in.open = make(map[subject]*openFinding, len(open))
	clear(in.openOnNode)

	for _, f := range open {
		key := subjectOf(f)
		heard := now
		if known := before[key]; known != nil && known.FindingID == f.FindingID {
			heard = known.heard
		}

		in.open[key] = &openFinding{Finding: f, heard: heard}
		in.openOnNode[f.Node]++
	}
}

// Forget drops what is too old to matter. Call it from time to time.
func (in *Inspector) Forget(now time.Time) {
	before := now.Add(-forgetAfter)
	in.fleet.Forget(before)
	for name, n := range in.nodes {
		if in.fleet.Node(name) == nil {
			in.dropNode(n)
		}
	}

	in.forgetReports(now)
	in.grants.forgetEnded(now)
	maps.DeleteFunc(in.growth, func(_ string, g *growth) bool { return g.timeUS < before.UnixMicro() })
	maps.DeleteFunc(in.faults, func(_ string, f *events.Fault) bool { return now.Sub(f.Time()) > recentFault })
	maps.DeleteFunc(in.openOnNode, func(_ string, count int) bool { return count == 0 })
}

// firstOf cuts a list to a length. It never returns nil, which an event would write as null.
func firstOf[T any](list []T, length int) []T {
	return append([]T{}, list[:min(len(list), length)]...)
}
