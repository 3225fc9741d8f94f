CREATE OR REPLACE FUNCTION gpuyard.routing(since timestamptz DEFAULT now() - interval '7 days', until timestamptz DEFAULT now(), group_by text DEFAULT 'model')
RETURNS TABLE (name text, requests bigint, failed bigint, ttft_p50_ms double precision, ttft_p95_ms double precision, ttft_p99_ms double precision,
               queue_p50_ms double precision, queue_p95_ms double precision, queue_p99_ms double precision, cache_hit_percent double precision,
               mean_regret_blocks double precision, expected_cached_tokens bigint, reported_cached_tokens bigint, simulated boolean)
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_custom_plan SET jit = off SET work_mem = '64MB' AS $$
#variable_conflict use_column
BEGIN
    IF (since <= until) IS NOT TRUE OR (group_by IN ('model', 'worker', 'tenant', 'policy')) IS NOT TRUE THEN
        RAISE invalid_parameter_value USING MESSAGE = 'routing takes since, a later until, and one of model, worker, tenant or policy to group by';
    END IF;
    RETURN QUERY
    SELECT s.name, s.requests, s.failed, s.ttft[1], s.ttft[2], s.ttft[3], s.queue[1], s.queue[2], s.queue[3], s.hit, s.regret, s.expected, s.reported, s.simulated
    FROM (
        SELECT CASE group_by WHEN 'model' THEN r.model WHEN 'worker' THEN r.worker WHEN 'tenant' THEN r.tenant ELSE r.policy END AS name, r.simulated,
               count(*) AS requests, count(*) FILTER (WHERE r.status IN ('failed', 'refused')) AS failed,
               percentile_cont('{0.5,0.95,0.99}'::float8[]) WITHIN GROUP (ORDER BY r.ttft_ms) AS ttft,
               percentile_cont('{0.5,0.95,0.99}'::float8[]) WITHIN GROUP (ORDER BY r.queue_wait_ms) AS queue,
               (100 * sum(r.cached_tokens) FILTER (WHERE r.prompt_tokens IS NOT NULL)
                    / nullif(sum(r.prompt_tokens) FILTER (WHERE r.cached_tokens IS NOT NULL), 0))::float8 AS hit,
               avg(r.overlap_regret_blocks)::float8 AS regret,
               sum(r.reported_overlap_tokens) FILTER (WHERE r.cached_tokens IS NOT NULL)::bigint AS expected,
               sum(r.cached_tokens) FILTER (WHERE r.reported_overlap_tokens IS NOT NULL)::bigint AS reported
        FROM gpuyard.requests r WHERE r.time >= since AND r.time < until GROUP BY 1, 2
    ) s ORDER BY s.simulated, s.requests DESC, s.name;
END $$;

COMMENT ON FUNCTION gpuyard.routing IS 'Time to first token and in the queue, cache hits and regret of the requests that arrived in the range. group_by is model, worker, tenant or policy. failed includes refused. Expected and reported cached tokens cover the requests that have both.';
