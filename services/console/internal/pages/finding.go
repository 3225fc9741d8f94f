package pages

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/gpuyard/gpuyard/internal/optional"
	"github.com/gpuyard/gpuyard/internal/query"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/console/internal/chart"
	"github.com/gpuyard/gpuyard/services/console/internal/show"
	"github.com/gpuyard/gpuyard/services/console/internal/ui"
)

// leastLeadIn is how much of the time before a finding its charts show at least, for comparison.
const leastLeadIn = 10 * time.Minute

// findingPage shows one finding: what is wrong, what to do, its evidence, and its GPUs' readings.
func (s *site) findingPage(req *pageRequest) error {
	req.placeUnder("Findings", "/findings")
	finding, err := s.lookUpFinding(req, req.param("id"))
	if err != nil {
		return err
	}

	leadIn := max(cmp.Or(finding.Closed, &req.now).Sub(finding.Since)/3, leastLeadIn)
	req.suggestLife(finding.Since.Add(-leadIn), finding.Closed)
	if err := req.begin("Findings", req.findingTitle(finding), ""); err != nil {
		return err
	}

	kind := kindOf(finding.Kind)
	state := ui.Badge{Text: "Closed", Tone: ui.Quiet}
	if finding.Closed == nil {
		state = ui.Badge{Text: "Open", Tone: kind.tone}
		s.warnOfInspector(req)
	}
	req.page.Badges = []ui.Badge{state}
	req.setDataset(finding.Simulated)

	req.page.Add(ui.Grid{findingProse(req, finding), findingFacts(req, finding)})
	if len(finding.Evidence) > 0 {
		req.page.Add(evidenceTable(req, finding.Evidence))
	}
	if len(finding.Affected) > 0 {
		req.page.Add(affectedTable(req, finding.Affected))
	}
	return s.addFindingCharts(req, finding)
}

// lookUpFinding asks the inspector for what the database lacks, since a message's link may be followed before the
// recorder has stored its finding.
func (s *site) lookUpFinding(req *pageRequest, id string) (query.FindingEntry, error) {
	recorded, err := s.DB.FindingWithID(req.ctx, id)
	if recorded != nil {
		return *recorded, nil
	}

	open, _ := s.background.findings.get(time.Now().Add(maxWait))
	if i := slices.IndexFunc(open, func(f query.FindingEntry) bool { return f.FindingID == id }); i >= 0 {
		return open[i], nil
	}
	if err != nil {
		return query.FindingEntry{}, err
	}
	return query.FindingEntry{}, notFound("finding", "It may have expired. Pick one from Findings.")
}

func findingProse(req *pageRequest, finding query.FindingEntry) ui.Prose {
	paragraphs := []string{finding.Summary}
	if finding.Advice != "" {
		paragraphs = append(paragraphs, finding.Advice)
	}
	if finding.Closed != nil {
		closed := "It closed at " + req.formatTime(*finding.Closed) + ". " + capitalize(optional.OrZero(finding.Resolution))
		paragraphs = append(paragraphs, strings.TrimSpace(closed))
	}
	return req.prose("What was found, and what to do", paragraphs)
}

func findingFacts(req *pageRequest, finding query.FindingEntry) ui.Facts {
	items := []ui.Fact{fact("Kind", ui.Cell{Badges: []ui.Badge{kindOf(finding.Kind).badge()}, Note: optional.OrZero(finding.Cause)})}
	if finding.Workload != nil {
		items = append(items,
			fact("Job", req.jobCell(*finding.Workload, finding.Name)),
			fact("User", req.userCell(finding.UserName)),
			fact("Team", req.teamCell(finding.Team)),
		)
	}

	return ui.Facts{Title: "About", Items: append(items,
		fact("Node", req.nodeCell(finding.Node)),
		fact("GPUs", req.gpusCell(finding.GPUIDs)),
		fact("Began", req.timeCell(finding.Since)),
		fact("Opened", req.timeCell(finding.Opened)),
	)}
}

// referenceNames words what a figure was compared with.
var referenceNames = map[string]string{
	"threshold": "the rule's threshold",
	"peers":     "the job's other GPUs",
	"working":   "while it worked",
	"capacity":  "the GPU's capacity",
	"grant":     "its grant",
}

func evidenceTable(req *pageRequest, evidence []events.Evidence) ui.Table {
	table := ui.Table{
		Title: "Evidence",
		Note:  "As it stood when the finding opened",
		Columns: []ui.Column{
			textColumn("Reading"),
			textColumn("GPU"),
			numberColumn("Measured"),
			numberColumn("Compared with"),
			textColumn("Which is"),
		},
	}

	for _, figure := range firstN(evidence, pageRows) {
		gpu := ui.Cell{Text: "All", Soft: true}
		if figure.GPUID != nil {
			gpu = req.gpuCell(*figure.GPUID)
		}

		name, format := describeFigure(figure.Key)
		table.Rows = append(table.Rows, []ui.Cell{
			textCell(name),
			gpu,
			numberCell(figure.Value, format),
			numberCell(figure.Reference, format),
			{Text: cmp.Or(referenceNames[figure.ReferenceIs], figure.ReferenceIs), Soft: true},
		})
	}
	return table
}

// describeFigure names a figure of the evidence, and gives the format of its unit.
func describeFigure(key string) (name string, format func(float64) string) {
	if rest, isRate := strings.CutSuffix(key, "_bytes_per_second"); isRate {
		return columnHeading(rest), func(rate float64) string { return show.Bytes(rate*time.Hour.Seconds()) + " an hour" }
	}
	if rest, isSpan := strings.CutPrefix(key, "seconds_"); isSpan {
		return columnHeading("time_" + rest), show.Seconds
	}

	if _, format = cutUnit(key); format == nil {
		format = show.Number
	}
	return columnHeading(key), format
}

func affectedTable(req *pageRequest, affected []events.AffectedWorkload) ui.Table {
	affected, pager := pageOf(req, affected, pageRows)
	table := ui.Table{
		Title:   "Jobs that were there",
		Pager:   pager,
		Columns: []ui.Column{textColumn("Job"), textColumn("User")},
	}
	for _, job := range affected {
		table.Rows = append(table.Rows, []ui.Cell{req.jobCell(job.Workload, job.Name), req.userCell(job.UserName)})
	}
	return table
}

// addFindingCharts draws the finding's GPUs, and a straggler beside its peers.
func (s *site) addFindingCharts(req *pageRequest, finding query.FindingEntry) error {
	lines := gpuLines{
		ids:       finding.GPUIDs,
		since:     req.timeRange.from,
		until:     req.timeRange.to,
		simulated: finding.Simulated,
		marks:     []chart.Mark{{Time: finding.Opened, Kind: "finding", Label: "The finding opened", Link: req.linkHere()}},
	}

	if finding.Kind == events.FindingStraggler {
		jobs, err := s.DB.JobsNamed(req.ctx, optional.OrZero(finding.Workload))
		if err != nil {
			return err
		}
		for _, job := range filter(jobs, func(job query.JobEntry) bool { return job.Simulated == finding.Simulated }) {
			lines.ids = job.GPUIDs
			lines.singledOut = finding.GPUIDs
		}
	}
	return s.addGPULines(req, lines)
}
