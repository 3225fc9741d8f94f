package pages

import (
	"cmp"

	"github.com/gpuyard/gpuyard/internal/explain"
	"github.com/gpuyard/gpuyard/internal/query"
	"github.com/gpuyard/gpuyard/services/console/internal/live"
	"github.com/gpuyard/gpuyard/services/console/internal/show"
	"github.com/gpuyard/gpuyard/services/console/internal/ui"
)

// request explains the latest request that has the id.
func (s *site) request(v *visit) error {
	v.page.Section, v.page.Crumbs = "Routing", []ui.Link{{Text: "Routing", URL: v.link("/routing")}}
	id := v.param("id")
	records, err := s.DB.RoutingRecords(v.ctx, id, 2)
	if err != nil || len(records) == 0 {
		return cmp.Or(err, notFound("request", "A request shows here a few seconds after it ends, if its router publishes to NATS. Otherwise check the id."))
	}
	legs := only(records, func(r query.RoutingRecord) bool { return r.RequestUID == records[0].RequestUID })
	last := legs[len(legs)-1]
	v.page.Title, v.page.Badges = "Request "+live.Clip(cmp.Or(last.RequestID, last.RequestUID), 2*shortID), []ui.Badge{stateBadge(last.Status)}
	v.page.Lede = "Arrived " + v.clock(last.Time) + ", " + show.Ago(last.Time, v.now) + "."
	v.dataset(!last.Simulated, last.Simulated)
	if len(legs) < len(records) {
		v.page.Add(ui.Notice{Tone: ui.Quiet, Text: "Several requests have this id, and this is the latest. Search for the id to list them."})
	}
	stories, err := explain.Request(v.ctx, s.DB, last.RequestUID)
	if err != nil || len(stories) == 0 {
		return err
	}
	v.page.Add(requestStats(legs), ui.Grid{ui.Prose{Title: "Why it went there", Paragraphs: v.named(stories[0].Paragraphs...)}, requestFacts(v, last)})
	if phases := phasesTable(legs); len(phases.Rows) > 0 {
		v.page.Add(phases)
	}
	for _, leg := range legs {
		if len(leg.CandidateWorkers) > 0 {
			v.page.Add(candidatesTable(leg))
		}
	}
	return nil
}

// requestStats takes the prompt's figures from the first leg, which prefilled it, and the rest from the last.
func requestStats(legs []query.RoutingRecord) ui.Stats {
	first, last := legs[0], legs[len(legs)-1]
	wait, prompt := queueWait(legs), cmp.Or(first.PromptTokens, last.PromptTokens)
	return ui.Stats{
		{Label: "Queue", Value: show.Or(wait, show.Millis), Note: "at the router"},
		{Label: "First token", Value: show.Or(last.TTFTMS, show.Millis), Note: "from arrival, if streamed"},
		{Label: "Latency", Value: show.Or(last.LatencyMS, show.Millis), Note: show.Or(last.CompletionTokens, show.Number) + " tokens out"},
		{Label: "Cached", Value: show.Or(percentOf(first.CachedTokens, prompt), show.Percent), Note: "of " + show.Or(prompt, show.Number) + " prompt tokens"},
	}
}

// queueWait is the time in all the router's queues, and unknown if the last never released the request.
func queueWait(legs []query.RoutingRecord) *float64 {
	wait := legs[len(legs)-1].QueueWaitMS
	if len(legs) > 1 && wait != nil {
		return live.Add(wait, legs[0].QueueWaitMS)
	}
	return wait
}

// phasesTable splits a request's latency at the moments that are known.
func phasesTable(legs []query.RoutingRecord) ui.Table {
	last, table := legs[len(legs)-1], ui.Table{Title: "Where the time went", Class: "stages", Columns: columns("Phase", " =", "Took>")}
	var at float64
	phase := func(name, colour string, end *float64) {
		if end != nil && last.LatencyMS != nil && *end >= at {
			bar := &ui.Bar{Segments: []ui.Segment{ui.Span("track", 0, 1, 1), ui.Span(colour, at, *end, *last.LatencyMS)}}
			table.Rows, at = append(table.Rows, []ui.Cell{plain(name), {Bar: bar}, plain(show.Millis(*end - at))}), *end
		}
	}
	phase("Queued at the router", "c3", queueWait(legs))
	phase("Until the first token", "c2", last.TTFTMS)
	phase("Until the end", "c1", last.LatencyMS)
	return table
}

func requestFacts(v *visit, r query.RoutingRecord) ui.Facts {
	gpus := v.gpusCell(r.GPUIDs)
	if len(r.GPUIDs) > 0 {
		gpus.URL = v.link("/gpu", append(around(r.Time, margin/2), "id", r.GPUIDs[0])...)
	}
	facts := ui.Facts{Title: "About", Items: []ui.Fact{
		fact("Id", ui.Cell{Text: r.RequestID, Mono: true}), fact("Model", words(&r.Model)), fact("Tenant", words(r.Tenant)), fact("Worker", words(r.Worker)), fact("GPUs, at the time", gpus),
		fact("Policy", words(&r.Policy)), fact("HTTP status", figure(r.HTTPStatus, show.Number)),
	}}
	if r.RequestUID != r.RequestID {
		facts.Items = append(facts.Items, fact("Router's id", ui.Cell{Text: r.RequestUID, Mono: true}))
	}
	return facts
}

func candidatesTable(r query.RoutingRecord) ui.Table {
	table := ui.Table{Title: "Best candidates", Note: "Of " + show.Or(r.EligibleWorkers, show.Number) + " eligible in the " + r.Pool + " pool. The lowest score wins.",
		Columns: columns("Worker", " ", "Score=", " >", "Cached tokens>", "Requests>", "Backlog tokens>", "Rank>", "Throttled")}
	var worst float64
	for _, score := range r.CandidateScores {
		worst = max(worst, score)
	}
	for i, worker := range r.CandidateWorkers[:min(len(r.CandidateWorkers), pageRows)] {
		verdict, colour := ui.Cell{}, "c6"
		if i == 0 && worker == orEmpty(r.Worker) {
			verdict, colour = ui.Cell{Text: "Chosen", Tone: ui.Good}, "c1"
		}
		score := &r.CandidateScores[i]
		table.Rows = append(table.Rows, []ui.Cell{plain(worker), verdict, usageBar(colour, score, nil, worst), figure(score, show.Number),
			figure(r.CandidateOverlap[i], show.Number), plain(whole(r.CandidateRequests[i])), plain(whole(r.CandidateBacklog[i])),
			plain(whole(r.CandidateDPRanks[i])), yesNo(r.CandidateThrottled[i])})
	}
	return table
}
