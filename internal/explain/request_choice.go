package explain

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/gpuyard/gpuyard/internal/query"
	"github.com/gpuyard/gpuyard/internal/render"
)

// aims words what each policy picks.
var aims = map[string]string{
	"soonest":        "the least wait for the request, counting what it costs others",
	"round-robin":    "the next in turn",
	"least-requests": "the fewest requests",
	"sglang":         "the longest cached prefix, or else the fewest requests",
	"llm-d":          "the best mix of a short queue, free cache and a cached prefix",
	"dynamo":         "the fewest blocks to prefill and to hold",
	"lmetric":        "the least product of tokens to prefill and requests",
}

// candidates is how many of a record's candidates are whole.
func candidates(r query.RoutingRecord) int {
	return min(len(r.CandidateWorkers), len(r.CandidateScores), len(r.CandidateDPRanks), len(r.CandidateRequests), len(r.CandidateBacklog), len(r.CandidateThrottled))
}

func choice(r query.RoutingRecord) string {
	if r.Worker == nil {
		return ""
	}
	lead := cmp.Or(map[string]string{"prefill": "Its prefill went to ", "decode": "Its decoding went to "}[r.Pool], "It went to ")
	switch {
	case candidates(r) == 0:
		return lead + *r.Worker + "."
	case candidates(r) == 1:
		return lead + engineName(r, 0) + ", the only worker that could take it. It had " + standing(r, 0) + "."
	}
	among := ""
	if r.EligibleWorkers != nil {
		among = fmt.Sprintf(" among %d", *r.EligibleWorkers)
	}
	text := fmt.Sprintf("%s%s: the policy %s looks for %s, and%s it scored best, at %s. It had %s.", lead, engineName(r, 0),
		r.Policy, cmp.Or(aims[r.Policy], "the lowest score"), among, score(r, 0), standing(r, 0))
	if r.OverlapRegretBlocks != nil && *r.OverlapRegretBlocks > 0 {
		text += " Another worker held " + render.CountOf(*r.OverlapRegretBlocks, "more block") + " of the prompt, which did not make up for its load."
	}
	return text
}

func runnersUp(r query.RoutingRecord) string {
	var text []string
	for i, place := range []string{"Second", "Third"} {
		if i++; i >= candidates(r) {
			break
		}
		result := "at " + score(r, i)
		if r.CandidateScores[i] == r.CandidateScores[0] {
			result = "with the same score, and lost the draw"
		}
		text = append(text, fmt.Sprintf("%s came %s, %s: it had %s.", place, engineName(r, i), result, standing(r, i)))
	}
	return sentences(text...)
}

func engineName(r query.RoutingRecord, i int) string {
	if slices.Max(r.CandidateDPRanks) > 0 {
		return fmt.Sprintf("rank %d of %s", r.CandidateDPRanks[i], r.CandidateWorkers[i])
	}
	return r.CandidateWorkers[i]
}

func score(r query.RoutingRecord, i int) string {
	if r.Policy == "soonest" {
		return millis(r.CandidateScores[i])
	}
	return humanize.CommafWithDigits(r.CandidateScores[i], 2)
}

// standing describes a candidate at the moment of the choice.
func standing(r query.RoutingRecord, i int) string {
	var facts []string
	if i < len(r.CandidateOverlap) && r.CandidateOverlap[i] != nil {
		cached := "none"
		if n := *r.CandidateOverlap[i]; n > 0 {
			cached = "about " + render.CountOf(n, "token")
		}
		facts = append(facts, cached+" of the prompt cached")
	}
	facts = append(facts, render.CountOf(r.CandidateRequests[i], "other request"))
	if n := r.CandidateBacklog[i]; n > 0 {
		facts = append(facts, render.CountOf(n, "token")+" left to prefill")
	}
	if r.CandidateThrottled[i] {
		facts = append(facts, "a throttled GPU")
	}
	if n := len(facts) - 1; n > 0 {
		return strings.Join(facts[:n], ", ") + " and " + facts[n]
	}
	return facts[0]
}
