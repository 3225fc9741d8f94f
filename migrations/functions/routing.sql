-- It reads only a public view, and runs with its caller's rights. So it cannot call gpuyard_store.require.
CREATE OR REPLACE FUNCTION gpuyard.routing(
    since    timestamptz DEFAULT now() - interval '7 days',
    until    timestamptz DEFAULT now(),
    group_by text DEFAULT 'model'
)
RETURNS TABLE (
    name                   text,
    requests               bigint,
    failed                 bigint,
    ttft_p50_ms            double precision,
    ttft_p95_ms            double precision,
    ttft_p99_ms            double precision,
    queue_p50_ms           double precision,
    queue_p95_ms           double precision,
    queue_p99_ms           double precision,
    cache_hit_percent      double precision,
    mean_regret_blocks     double precision,
    expected_cached_tokens bigint,
    reported_cached_tokens bigint,
    simulated              boolean
)
LANGUAGE plpgsql STABLE
SET plan_cache_mode = force_custom_plan
SET jit = off
SET work_mem = '64MB'
AS $$
#variable_conflict use_column
BEGIN
    IF (since <= until) IS NOT TRUE OR (group_by IN ('model', 'worker', 'tenant', 'policy')) IS NOT TRUE THEN
        RAISE invalid_parameter_value USING
            MESSAGE = 'routing takes since, a later until, and one of model, worker, tenant or policy to group by';
    END IF;

    RETURN QUERY
    WITH summaries AS (
        SELECT
            CASE group_by
                WHEN 'model' THEN r.model
                WHEN 'worker' THEN r.worker
                WHEN 'tenant' THEN r.tenant
                ELSE r.policy
            END AS name,
            r.simulated,
            count(*) AS requests,
            count(*) FILTER (WHERE r.status IN ('failed', 'refused')) AS failed,
            percentile_cont('{0.5,0.95,0.99}'::float8[]) WITHIN GROUP (ORDER BY r.ttft_ms) AS ttft,
            percentile_cont('{0.5,0.95,0.99}'::float8[]) WITHIN GROUP (ORDER BY r.queue_wait_ms) AS queue,
            -- Two sums that are compared both cover only the requests that have both figures.
            (
                100 * sum(r.cached_tokens) FILTER (WHERE r.prompt_tokens IS NOT NULL)
                / nullif(sum(r.prompt_tokens) FILTER (WHERE r.cached_tokens IS NOT NULL), 0)
            )::float8 AS cache_hit_percent,
            avg(r.overlap_regret_blocks)::float8 AS mean_regret_blocks,
            sum(r.reported_overlap_tokens) FILTER (WHERE r.cached_tokens IS NOT NULL)::bigint AS expected,
            sum(r.cached_tokens) FILTER (WHERE r.reported_overlap_tokens IS NOT NULL)::bigint AS reported
        FROM gpuyard.requests r
        WHERE r.time >= since
          AND r.time < until
        GROUP BY 1, r.simulated
    )
    SELECT
        s.name,
        s.requests,
        s.failed,
        s.ttft[1] AS ttft_p50_ms,
        s.ttft[2] AS ttft_p95_ms,
        s.ttft[3] AS ttft_p99_ms,
        s.queue[1] AS queue_p50_ms,
        s.queue[2] AS queue_p95_ms,
        s.queue[3] AS queue_p99_ms,
        s.cache_hit_percent,
        s.mean_regret_blocks,
        s.expected AS expected_cached_tokens,
        s.reported AS reported_cached_tokens,
        s.simulated
    FROM summaries s
    ORDER BY s.simulated, s.requests DESC, s.name;
END $$;

COMMENT ON FUNCTION gpuyard.routing IS
    'Time to first token and in the queue, cache hits and regret of the requests that arrived in the range. '
    'group_by is model, worker, tenant or policy. failed includes refused. Expected and reported cached tokens '
    'cover the requests that have both.';
