package query

import (
	"context"
	"time"
)

// RequestEntry is one request through the router.
type RequestEntry struct {
	Time         time.Time
	RequestUID   string
	RequestID    *string
	Model        *string
	Tenant       *string
	Worker       *string
	Status       *string
	PromptTokens *int64
	CachedTokens *int64
	QueueWaitMS  *float64
	TTFTMS       *float64
	LatencyMS    *float64
}

// ListRequests returns requests, the latest first. State is queued, failed (any end but done), or slowest,
// which orders them by the time to the first token.
func (db *DB) ListRequests(ctx context.Context, l Listing) ([]RequestEntry, error) {
	order := "time DESC"
	if l.State == "slowest" {
		order = "coalesce(ttft_ms, latency_ms) DESC NULLS LAST, time DESC"
	}

	return list[RequestEntry](ctx, db, `
		SELECT
			time, request_uid, request_id, model, tenant, worker, status,
			prompt_tokens, cached_tokens, queue_wait_ms, ttft_ms, latency_ms
		FROM gpuyard.requests
		WHERE`+inRange+`
		  AND`+inDataset+`
		  AND (@state <> 'queued' OR outcome = 'queued')
		  AND (@state <> 'failed' OR status <> 'done')
		  AND`+mentions("request_id, model, tenant, worker, policy")+`
		ORDER BY `+order+onePage, l)
}

// TrafficEntry sums up the requests that arrived in one step, or in the whole range if Time is nil.
type TrafficEntry struct {
	Time            *time.Time
	Requests        int64
	Failed          int64
	Queued          int64
	TTFTP50MS       *float64
	TTFTP95MS       *float64
	QueueP95MS      *float64
	CacheHitPercent *float64
	Simulated       bool
}

// SumTraffic returns a row for each step that had requests, and one for them all. Steps are counted from
// 1970. Real and simulated requests get separate rows.
func (db *DB) SumTraffic(ctx context.Context, from, to time.Time, step time.Duration) ([]TrafficEntry, error) {
	return collect[TrafficEntry](ctx, db, `
		SELECT
			start AS time,
			count(*) AS requests,
			count(*) FILTER (WHERE status IN ('failed', 'refused')) AS failed,
			count(*) FILTER (WHERE outcome = 'queued') AS queued,
			percentile_cont(0.5) WITHIN GROUP (ORDER BY ttft_ms) AS ttft_p50_ms,
			percentile_cont(0.95) WITHIN GROUP (ORDER BY ttft_ms) AS ttft_p95_ms,
			percentile_cont(0.95) WITHIN GROUP (ORDER BY queue_wait_ms) AS queue_p95_ms,
			(
				100 * sum(cached_tokens) FILTER (WHERE prompt_tokens IS NOT NULL)
				/ nullif(sum(prompt_tokens) FILTER (WHERE cached_tokens IS NOT NULL), 0)
			)::float8 AS cache_hit_percent,
			simulated
		FROM gpuyard.requests, date_bin($3, time, to_timestamp(0)) start
		WHERE time >= $1 AND time < $2
		GROUP BY simulated, ROLLUP (start)`, from, to, step)
}
