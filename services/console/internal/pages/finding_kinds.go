package pages

import (
	"cmp"
	"slices"

	"github.com/gpuyard/gpuyard/internal/consoleapi"
	"github.com/gpuyard/gpuyard/internal/optional"
	"github.com/gpuyard/gpuyard/internal/query"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/console/internal/show"
	"github.com/gpuyard/gpuyard/services/console/internal/ui"
)

// findingKind is how one kind of finding is shown. What opens it is the inspector's business.
type findingKind struct {
	kind events.FindingKind
	tone ui.Tone
	icon string
}

// findingKinds has the worst first.
var findingKinds = []findingKind{
	{kind: events.FindingFault, tone: ui.Bad, icon: "alert"},
	{kind: events.FindingSilent, tone: ui.Bad, icon: "silent"},
	{kind: events.FindingHung, tone: ui.Bad, icon: "pause"},
	{kind: events.FindingLeak, tone: ui.Warn, icon: "growth"},
	{kind: events.FindingStraggler, tone: ui.Warn, icon: "pulse"},
	{kind: events.FindingExceeded, tone: ui.Warn, icon: "grants"},
	{kind: events.FindingIdle, tone: ui.Warn, icon: "clock"},
}

// kindOf also serves the kinds of a later inspector.
func kindOf(kind events.FindingKind) findingKind {
	for _, known := range findingKinds {
		if known.kind == kind {
			return known
		}
	}
	return findingKind{kind: kind, tone: ui.Warn, icon: "alert"}
}

// rank is the kind's place in findingKinds. An unknown kind comes last.
func (k findingKind) rank() int {
	if i := slices.Index(findingKinds, k); i >= 0 {
		return i
	}
	return len(findingKinds)
}

func (k findingKind) badge() ui.Badge { return ui.Badge{Text: stateName(string(k.kind)), Tone: k.tone} }

// findingTitle says in a few words what a finding is about. Its summary says the rest.
func (req *pageRequest) findingTitle(finding query.FindingEntry) string {
	job := cmp.Or(optional.OrZero(finding.Name), optional.OrZero(finding.Workload), "A job")
	gpu := finding.Node
	if len(finding.GPUIDs) > 0 {
		gpu = req.gpuName(finding.GPUIDs[0])
	}

	switch finding.Kind {
	case events.FindingFault:
		return gpu + " needs action"
	case events.FindingSilent:
		return finding.Node + " is silent"
	case events.FindingHung:
		return job + " is hung"
	case events.FindingLeak:
		return gpu + " is running out of memory"
	case events.FindingStraggler:
		return gpu + " holds back " + job
	case events.FindingExceeded:
		return job + " is above its grant"
	case events.FindingIdle:
		return job + " holds " + show.Count(len(finding.GPUIDs), "idle GPU")
	}
	return stateName(string(finding.Kind)) + " on " + finding.Node
}

// findingItem is a finding in a list of problems. A closed one is grey.
func (req *pageRequest) findingItem(finding query.FindingEntry) ui.Item {
	kind := kindOf(finding.Kind)
	item := ui.Item{
		Tone:   kind.tone,
		Icon:   kind.icon,
		Title:  req.markSimulated(req.findingTitle(finding), finding.Simulated),
		Detail: req.withGPUNames(finding.Summary),
		Age:    "for " + show.Span(max(0, req.now.Sub(finding.Since))),
		URL:    consoleapi.FindingPath(finding.FindingID),
	}

	if finding.Closed != nil {
		item.Tone = ui.Quiet
		item.Age = "closed " + show.Ago(*finding.Closed, req.now)
	}
	return item
}
