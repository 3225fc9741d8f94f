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

// policyGoals says what each policy looks for in a worker.
var policyGoals = map[string]string{
	"soonest":        "the least wait for the request, counting what it costs others",
	"round-robin":    "the next in turn",
	"least-requests": "the fewest requests",
	"sglang":         "the longest cached prefix, or else the fewest requests",
	"llm-d":          "the best mix of a short queue, free cache and a cached prefix",
	"dynamo":         "the fewest blocks to prefill and to hold",
	"lmetric":        "the least product of tokens to prefill and requests",
}

// candidateCount is how many of a record's candidates have all their fields. They are ordered best first.
func candidateCount(r query.RoutingRecord) int {
	return min(
		len(r.CandidateWorkers), len(r.CandidateScores), len(r.CandidateDPRanks),
		len(r.CandidateRequests), len(r.CandidateBacklog), len(r.CandidateThrottled),
	)
}

// describeChoice says which worker got the request and why. It is empty if none did.
func describeChoice(r query.RoutingRecord) string {
	if r.Worker == nil {
		return ""
	}

	opening := "It went to "
	switch r.Pool {
	case "prefill":
		opening = "Its prefill went to "
	case "decode":
		opening = "Its decoding went to "
	}

	switch candidateCount(r) {
	case 0:
		return opening + *r.Worker + "."
	case 1:
		return opening + candidateName(r, 0) + ", the only worker that could take it. It had " + candidateState(r, 0) + "."
	}

	among := ""
	if r.EligibleWorkers != nil {
		among = fmt.Sprintf(" among %d", *r.EligibleWorkers)
	}
	goal := cmp.Or(policyGoals[r.Policy], "the lowest score")
	text := fmt.Sprintf("%s%s: the policy %s looks for %s, and%s it scored best, at %s. It had %s.",
		opening, candidateName(r, 0), r.Policy, goal, among, candidateScore(r, 0), candidateState(r, 0))

	if r.OverlapRegretBlocks != nil && *r.OverlapRegretBlocks > 0 {
		blocks := render.CountOf(*r.OverlapRegretBlocks, "more block")
		text += " Another worker held " + blocks + " of the prompt, which did not make up for its load."
	}
	return text
}

// describeRunnersUp describes the second and the third candidate, as far as there were any.
func describeRunnersUp(r query.RoutingRecord) string {
	var sentences []string
	for n, place := range []string{"Second", "Third"} {
		i := n + 1 // Candidate 0 was chosen.
		if i >= candidateCount(r) {
			break
		}

		result := "at " + candidateScore(r, i)
		if r.CandidateScores[i] == r.CandidateScores[0] {
			result = "with the same score, and lost the draw"
		}
		sentence := fmt.Sprintf("%s came %s, %s: it had %s.", place, candidateName(r, i), result, candidateState(r, i))
		sentences = append(sentences, sentence)
	}
	return joinSentences(sentences...)
}

// candidateName names a candidate's worker, with its data-parallel rank if any candidate's rank is above zero.
func candidateName(r query.RoutingRecord, i int) string {
	if slices.Max(r.CandidateDPRanks) > 0 {
		return fmt.Sprintf("rank %d of %s", r.CandidateDPRanks[i], r.CandidateWorkers[i])
	}
	return r.CandidateWorkers[i]
}

// candidateScore writes a candidate's score. Only the scores of the policy soonest have a unit.
func candidateScore(r query.RoutingRecord, i int) string {
	if r.Policy == "soonest" {
		return formatMillis(r.CandidateScores[i])
	}
	return humanize.CommafWithDigits(r.CandidateScores[i], 2)
}

// candidateState describes a candidate's cache and load at the time of the choice.
func candidateState(r query.RoutingRecord, i int) string {
	var facts []string
	if i < len(r.CandidateOverlap) && r.CandidateOverlap[i] != nil {
		cached := "none"
		if tokens := *r.CandidateOverlap[i]; tokens > 0 {
			cached = "about " + render.CountOf(tokens, "token")
		}
		facts = append(facts, cached+" of the prompt cached")
	}

	facts = append(facts, render.CountOf(r.CandidateRequests[i], "other request"))
	if tokens := r.CandidateBacklog[i]; tokens > 0 {
		facts = append(facts, render.CountOf(tokens, "token")+" left to prefill")
	}
	if r.CandidateThrottled[i] {
		facts = append(facts, "a throttled GPU")
	}

	if last := len(facts) - 1; last > 0 {
		return strings.Join(facts[:last], ", ") + " and " + facts[last]
	}
	return facts[0]
}
