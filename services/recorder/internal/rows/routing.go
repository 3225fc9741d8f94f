package rows

import (
	"cmp"

	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/recorder/internal/pgcopy"
)

func (b *Batch) addRouting(r *events.Routing) {
	w := &b.routing
	w.Row()
	w.Time("time", r.TimeUnixUS)
	w.Bool("simulated", r.Simulated)
	writeRequest(w, r)
	writeDecision(w, r)
	writeRoutingRecord(w, &r.RoutingRecord)
	writeCandidates(w, r.Candidates)
}

func writeRequest(w *pgcopy.Buffer, r *events.Routing) {
	w.Text("request_id", r.RequestID)
	w.Text("request_uid", cmp.Or(r.RequestUID, r.RequestID, r.ID))
	w.Text("model", r.Model)
	w.OptionalText("tenant", r.Tenant)
	w.Text("path", r.Path)
	w.Bool("streamed", r.Streamed)

	w.Text("status", r.Status)
	w.OptionalInt("http_status", r.HTTPStatus)
	w.OptionalText("error", r.Error)

	w.OptionalInt("prompt_tokens", r.PromptTokens)
	w.OptionalInt("completion_tokens", r.CompletionTokens)
	w.OptionalInt("cached_tokens", r.CachedTokens)
	w.Float("ttft_ms", r.TTFTMS)
	w.Float("latency_ms", r.LatencyMS)
}

func writeDecision(w *pgcopy.Buffer, r *events.Routing) {
	w.Text("policy", r.Policy)
	w.OptionalText("worker", r.Worker)
	w.Strings("gpu_ids", r.GPUIDs)
	w.OptionalText("queue_reason", r.QueueReason)
	w.OptionalInt("eligible_workers", r.EligibleWorkers)
	w.Strings("failed_workers", r.FailedWorkers)
	w.Strings("excluded_workers", r.ExcludedWorkers)
}

func writeRoutingRecord(w *pgcopy.Buffer, r *events.RoutingRecord) {
	w.Text("pool", r.Pool)
	w.Text("outcome", r.Outcome)
	w.Float("queue_entered_at_ms", r.QueueEnteredAtMS)
	w.Float("released_at_ms", r.ReleasedAtMS)
	w.Float("queue_wait_ms", r.QueueWaitMS)

	w.OptionalInt("logical_worker_id", r.LogicalWorkerID)
	w.OptionalInt("dp_rank", r.DPRank)
	w.OptionalInt("scheduler_id", r.SchedulerID)

	w.OptionalInt("reported_overlap_tokens", r.ReportedOverlapTokens)
	w.OptionalInt("selected_overlap_blocks", r.SelectedOverlapBlocks)
	w.OptionalInt("best_available_overlap_blocks", r.BestAvailableOverlapBlocks)
	w.OptionalInt("overlap_regret_blocks", r.OverlapRegretBlocks)
	w.OptionalInt("placement_replica_id", r.PlacementReplicaID)
}

// writeCandidates writes an array for each of the candidates' fields.
func writeCandidates(w *pgcopy.Buffer, all []events.RoutingCandidate) {
	type candidate = events.RoutingCandidate
	pgcopy.Texts(w, "candidate_workers", all, func(c *candidate) *string { return &c.Worker })
	pgcopy.Floats(w, "candidate_scores", all, func(c *candidate) *float64 { return &c.Score })
	pgcopy.Ints(w, "candidate_dp_ranks", all, func(c *candidate) *int64 { return &c.DPRank })
	pgcopy.Ints(w, "candidate_overlap_tokens", all, func(c *candidate) *int64 { return c.OverlapTokens })
	pgcopy.Ints(w, "candidate_requests", all, func(c *candidate) *int64 { return &c.Requests })
	pgcopy.Ints(w, "candidate_backlog_tokens", all, func(c *candidate) *int64 { return &c.BacklogTokens })
	pgcopy.Bools(w, "candidate_throttled", all, func(c *candidate) *bool { return &c.Throttled })
}
