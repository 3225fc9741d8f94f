package pages

import (
	"cmp"
	"time"

	"github.com/gpuyard/gpuyard/internal/explain"
	"github.com/gpuyard/gpuyard/internal/optional"
	"github.com/gpuyard/gpuyard/internal/query"
	"github.com/gpuyard/gpuyard/services/console/internal/live"
	"github.com/gpuyard/gpuyard/services/console/internal/show"
	"github.com/gpuyard/gpuyard/services/console/internal/ui"
)

// requestMargin is the time before and after a request that the link to its GPU shows.
const requestMargin = 15 * time.Minute

// requestPage explains the latest request through the router that has the id.
func (s *site) requestPage(req *pageRequest) error {
	req.placeUnder("Routing", "/routing")

	// Asking for two requests tells whether the id was used more than once.
	found, err := s.DB.RoutingRecords(req.ctx, req.param("id"), 2)
	if err != nil {
		return err
	}
	if len(found) == 0 {
		return notFound("request",
			"A request shows here a few seconds after it ends, if its router publishes to NATS. Otherwise check the id.")
	}

	// A request has one record for each pool that it went through. The last has the outcome that the client saw.
	records := filter(found, func(record query.RoutingRecord) bool { return record.RequestUID == found[0].RequestUID })
	last := records[len(records)-1]
	req.page.Title = "Request " + live.Clip(cmp.Or(last.RequestID, last.RequestUID), shortRequestIDLength)
	req.page.Lede = "Arrived " + req.formatTime(last.Time) + ", " + show.Ago(last.Time, req.now) + "."
	req.page.Badges = []ui.Badge{stateBadge(last.Status)}
	req.setDataset(last.Simulated)

	if len(records) < len(found) {
		const text = "Several requests have this id, and this is the latest. Search for the id to list them."
		req.page.Add(ui.Notice{Tone: ui.Quiet, Text: text})
	}

	explanations, err := explain.Request(req.ctx, s.DB, last.RequestUID)
	if err != nil || len(explanations) == 0 {
		return err
	}
	explanation := req.prose("Why it went there", explanations[0].Paragraphs)
	req.page.Add(requestStats(records), ui.Grid{explanation, requestFacts(req, last)})

	if phases := phasesTable(records); len(phases.Rows) > 0 {
		req.page.Add(phases)
	}
	for _, record := range records {
		if len(record.CandidateWorkers) > 0 {
			req.page.Add(candidatesTable(record))
		}
	}
	return nil
}

// requestStats takes the prompt's figures from the first pool, which prefilled it, and the rest from the last.
func requestStats(records []query.RoutingRecord) ui.Stats {
	first := records[0]
	last := records[len(records)-1]
	promptTokens := cmp.Or(first.PromptTokens, last.PromptTokens)

	return ui.Stats{
		{
			Label: "Queue",
			Value: show.Or(queueWaitMS(records), show.Millis),
			Note:  "at the router",
		},
		{
			Label: "First token",
			Value: show.Or(last.TTFTMS, show.Millis),
			Note:  "from arrival, if streamed",
		},
		{
			Label: "Latency",
			Value: show.Or(last.LatencyMS, show.Millis),
			Note:  show.Or(last.CompletionTokens, show.Number) + " tokens out",
		},
		{
			Label: "Cached",
			Value: formatShare(first.CachedTokens, promptTokens),
			Note:  "of " + show.Or(promptTokens, show.Number) + " prompt tokens",
		},
	}
}

// queueWaitMS is the time in all the router's queues. It is unknown if the last never released the request.
func queueWaitMS(records []query.RoutingRecord) *float64 {
	wait := records[len(records)-1].QueueWaitMS
	if len(records) > 1 && wait != nil {
		return live.Add(wait, records[0].QueueWaitMS)
	}
	return wait
}

// phasesTable splits a request's latency at the times that are known. It has no rows if the latency is unknown.
func phasesTable(records []query.RoutingRecord) ui.Table {
	table := ui.Table{
		Title:   "Where the time went",
		Class:   "stages",
		Columns: []ui.Column{textColumn("Phase"), barColumn(" "), numberColumn("Took")},
	}
	last := records[len(records)-1]
	if last.LatencyMS == nil {
		return table
	}

	phases := []struct {
		name   string
		colour string
		endMS  *float64 // counted from the request's arrival
	}{
		{name: "Queued at the router", colour: "c3", endMS: queueWaitMS(records)},
		{name: "Until the first token", colour: "c2", endMS: last.TTFTMS},
		{name: "Until the end", colour: "c1", endMS: last.LatencyMS},
	}

	var startMS float64
	for _, phase := range phases {
		if phase.endMS != nil && *phase.endMS >= startMS {
			bar := &ui.Bar{Segments: []ui.Segment{
				ui.Span("track", 0, 1, 1),
				ui.Span(phase.colour, startMS, *phase.endMS, *last.LatencyMS),
			}}
			took := show.Millis(*phase.endMS - startMS)
			table.Rows = append(table.Rows, []ui.Cell{textCell(phase.name), {Bar: bar}, textCell(took)})
			startMS = *phase.endMS
		}
	}
	return table
}

func requestFacts(req *pageRequest, record query.RoutingRecord) ui.Facts {
	gpus := req.gpusCell(record.GPUIDs)
	if len(record.GPUIDs) > 0 {
		pairs := append(rangeParamsAround(record.Time, requestMargin), "id", record.GPUIDs[0])
		gpus.URL = req.link("/gpu", pairs...)
	}

	items := []ui.Fact{
		fact("Id", ui.Cell{Text: record.RequestID, Mono: true}),
		fact("Model", optionalCell(&record.Model)),
		fact("Tenant", optionalCell(record.Tenant)),
		fact("Worker", optionalCell(record.Worker)),
		fact("GPUs, at the time", gpus),
		fact("Policy", optionalCell(&record.Policy)),
		fact("HTTP status", numberCell(record.HTTPStatus, show.Number)),
	}

	if record.RequestUID != record.RequestID {
		items = append(items, fact("Router's id", ui.Cell{Text: record.RequestUID, Mono: true}))
	}
	return ui.Facts{Title: "About", Items: items}
}

// candidatesTable lists the workers that scored best in one pool, the best first.
func candidatesTable(record query.RoutingRecord) ui.Table {
	eligible := show.Or(record.EligibleWorkers, show.Number)
	table := ui.Table{
		Title: "Best candidates",
		Note:  "Of " + eligible + " eligible in the " + record.Pool + " pool. The lowest score wins.",
		Columns: []ui.Column{
			textColumn("Worker"),
			textColumn(" "),
			barColumn("Score"),
			numberColumn(" "),
			numberColumn("Cached tokens"),
			numberColumn("Requests"),
			numberColumn("Backlog tokens"),
			numberColumn("Rank"),
			textColumn("Throttled"),
		},
	}

	var worstScore float64
	for _, score := range record.CandidateScores {
		worstScore = max(worstScore, score)
	}

	for i, worker := range firstN(record.CandidateWorkers, pageRows) {
		var badge ui.Cell
		colour := "c6"
		if i == 0 && worker == optional.OrZero(record.Worker) {
			badge = ui.Cell{Text: "Chosen", Tone: ui.Good}
			colour = "c1"
		}

		score := &record.CandidateScores[i]
		table.Rows = append(table.Rows, []ui.Cell{
			textCell(worker),
			badge,
			usageBar(colour, score, nil, worstScore),
			numberCell(score, show.Number),
			numberCell(record.CandidateOverlap[i], show.Number),
			textCell(formatInt(record.CandidateRequests[i])),
			textCell(formatInt(record.CandidateBacklog[i])),
			textCell(formatInt(record.CandidateDPRanks[i])),
			yesNoCell(record.CandidateThrottled[i]),
		})
	}
	return table
}
