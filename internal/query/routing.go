package query

import (
	"context"
	"time"
)

// RoutingRecord is a row of gpuyard.routing_records. The candidate arrays share one order, best first.
type RoutingRecord struct {
	Time                time.Time `db:"time"`
	RequestID           string    `db:"request_id"`
	RequestUID          string    `db:"request_uid"`
	Model               string    `db:"model"`
	Tenant              *string   `db:"tenant"`
	Policy              string    `db:"policy"`
	Pool                string    `db:"pool"`
	Streamed            bool      `db:"streamed"`
	Status              string    `db:"status"`
	HTTPStatus          *int64    `db:"http_status"`
	Error               *string   `db:"error"`
	Worker              *string   `db:"worker"`
	GPUIDs              []string  `db:"gpu_ids"`
	Queued              bool      `db:"queued"`
	QueueReason         *string   `db:"queue_reason"`
	QueueWaitMS         *float64  `db:"queue_wait_ms"`
	OverlapRegretBlocks *int64    `db:"overlap_regret_blocks"`
	PromptTokens        *int64    `db:"prompt_tokens"`
	CompletionTokens    *int64    `db:"completion_tokens"`
	CachedTokens        *int64    `db:"cached_tokens"`
	TTFTMS              *float64  `db:"ttft_ms"`
	LatencyMS           *float64  `db:"latency_ms"`
	EligibleWorkers     *int64    `db:"eligible_workers"`
	FailedWorkers       []string  `db:"failed_workers"`
	ExcludedWorkers     []string  `db:"excluded_workers"`
	CandidateWorkers    []string  `db:"candidate_workers"`
	CandidateScores     []float64 `db:"candidate_scores"`
	CandidateDPRanks    []int64   `db:"candidate_dp_ranks"`
	CandidateOverlap    []*int64  `db:"candidate_overlap_tokens"`
	CandidateRequests   []int64   `db:"candidate_requests"`
	CandidateBacklog    []int64   `db:"candidate_backlog_tokens"`
	CandidateThrottled  []bool    `db:"candidate_throttled"`
	Simulated           bool      `db:"simulated"`
}

// RoutingRecords returns the records of the latest requests that have an id or a uid: the newest first,
// and a prefill before its decode.
func (db *DB) RoutingRecords(ctx context.Context, id string, requests int) ([]RoutingRecord, error) {
	return collect[RoutingRecord](ctx, db, `
		SELECT
			time,
			coalesce(request_id, '') AS request_id,
			request_uid,
			coalesce(model, '') AS model,
			tenant,
			coalesce(policy, '') AS policy,
			coalesce(pool, '') AS pool,
			streamed,
			coalesce(status, '') AS status,
			http_status, error, worker, gpu_ids,
			outcome IS NOT DISTINCT FROM 'queued' AS queued,
			queue_reason, queue_wait_ms, overlap_regret_blocks,
			prompt_tokens, completion_tokens, cached_tokens, ttft_ms, latency_ms,
			eligible_workers, failed_workers, excluded_workers,
			candidate_workers, candidate_scores, candidate_dp_ranks, candidate_overlap_tokens, candidate_requests,
			candidate_backlog_tokens, candidate_throttled,
			simulated
		FROM (
			SELECT *, dense_rank() OVER (ORDER BY time DESC, request_uid) AS place
			FROM gpuyard.routing_records
			WHERE request_id = $1 OR request_uid = $1
		) r
		WHERE place <= $2
		ORDER BY place, pool IS DISTINCT FROM 'prefill'
		LIMIT 2 * $2`, id, requests)
}

// GPUReading is a GPU's sample nearest to a time.
type GPUReading struct {
	GPUID              string    `db:"gpu_id"`
	Time               time.Time `db:"time"`
	UtilizationPercent *float64  `db:"utilization_percent"`
	MemoryUsedBytes    *int64    `db:"memory_used_bytes"`
	MemoryTotalBytes   *int64    `db:"memory_total_bytes"`
	PowerWatts         *float64  `db:"power_watts"`
	TemperatureCelsius *float64  `db:"temperature_celsius"`
	Health             *string   `db:"health"`
}

// GPUReadings returns each GPU's sample nearest to a time, if it has one within the margin.
func (db *DB) GPUReadings(ctx context.Context, gpuIDs []string, at time.Time, margin time.Duration) ([]GPUReading, error) {
	return collect[GPUReading](ctx, db, `
		SELECT DISTINCT ON (gpu_id)
			gpu_id, time, utilization_percent, memory_used_bytes, memory_total_bytes, power_watts, temperature_celsius, health
		FROM gpuyard.gpu_samples
		WHERE gpu_id = ANY($1)
		  AND time BETWEEN $2 AND $3
		ORDER BY gpu_id, abs(extract(epoch FROM time - $4::timestamptz))`,
		gpuIDs, at.Add(-margin), at.Add(margin), at)
}

// GPUFault is a row of gpuyard.gpu_faults.
type GPUFault struct {
	GPUID  string    `db:"gpu_id"`
	Time   time.Time `db:"time"`
	Kind   string    `db:"kind"`
	Code   *int64    `db:"code"`
	Detail string    `db:"detail"`
}

// GPUFaults returns the latest faults of some GPUs in a stretch of time, newest first.
func (db *DB) GPUFaults(ctx context.Context, gpuIDs []string, since, until time.Time, limit int) ([]GPUFault, error) {
	return collect[GPUFault](ctx, db, `
		SELECT gpu_id, time, coalesce(kind, '') AS kind, code, coalesce(detail, '') AS detail
		FROM gpuyard.gpu_faults
		WHERE gpu_id = ANY($1)
		  AND time BETWEEN $2 AND $3
		ORDER BY time DESC
		LIMIT $4`, gpuIDs, since, until, limit)
}
