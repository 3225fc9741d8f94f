-- +goose Up
-- +goose StatementBegin
CREATE FUNCTION gpuyard.health(since timestamptz DEFAULT now() - interval '7 days', until timestamptz DEFAULT now())
RETURNS TABLE (node text, gpu_id text, faults bigint, hardware_faults bigint, xids bigint[], last_fault timestamptz,
               throttled_seconds double precision, lost_seconds double precision, peak_temperature_celsius double precision,
               workloads_hit text[], simulated boolean)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_custom_plan SET jit = off SET work_mem = '64MB' AS $$
#variable_conflict use_column
DECLARE
    faulty text[];
BEGIN
    PERFORM gpuyard_store.require_range(since, until);
    faulty := ARRAY(SELECT DISTINCT d.gpu_id FROM gpuyard_store.devices d
                    JOIN (SELECT DISTINCT f.node FROM gpuyard_store.gpu_faults f WHERE f.time >= health.since AND f.time < until) n USING (node));
    RETURN QUERY
    WITH faults AS (
        SELECT f.node, coalesce(f.gpu_id, '') AS gpu_id, f.simulated, count(*) AS faults, count(*) FILTER (WHERE f.class = 'hardware') AS hardware,
               array_agg(DISTINCT f.code) FILTER (WHERE f.kind = 'xid' AND f.code IS NOT NULL) AS xids, max(f.time) AS latest,
               array_agg(DISTINCT f.workload) FILTER (WHERE f.workload IS NOT NULL) AS named,
               range_agg(tstzrange(f.time, f.time, '[]')) FILTER (WHERE f.class = 'hardware' OR f.kind IN ('lost', 'stalled', 'throttled')) AS moments
        FROM gpuyard_store.gpu_faults f WHERE f.time >= health.since AND f.time < until AND f.kind NOT IN ('recovered', 'gap')
        GROUP BY 1, 2, 3
    ), hit AS (
        -- A job that a fault killed was last seen up to one interval before it.
        SELECT f.node, f.gpu_id, f.simulated, array_agg(DISTINCT o.workload) AS workloads
        FROM faults f JOIN gpuyard_store.owner_pieces(since, until, '1 hour', faulty) o USING (node, simulated)
        WHERE cardinality(faulty) > 0 AND f.gpu_id IN ('', o.gpu_id, o.whole_gpu_id) AND o.workload IS NOT NULL AND o.held_seconds > 0
          AND CASE WHEN f.moments && tstzrange(lower(o.held), upper(o.held) + o.interval_ms * interval '1.5 ms')
                   THEN f.moments && gpuyard_store.move_ends(o.held, o.interval_ms * 1.5) END
        GROUP BY 1, 2, 3
    ), readings AS (
        SELECT g.node, g.gpu_id, g.simulated, sum(g.throttled_seconds) AS throttled, sum(g.lost_seconds) AS lost, max(g.peak_celsius) AS celsius
        FROM gpuyard_store.gpu_pieces(since, until, '1 hour', NULL) g WHERE g.parent_gpu_id IS NULL GROUP BY 1, 2, 3
    )
    SELECT node, nullif(gpu_id, ''), coalesce(f.faults, 0), coalesce(f.hardware, 0), f.xids, f.latest, r.throttled, r.lost, r.celsius,
           (SELECT array_agg(DISTINCT w) FROM unnest(f.named || h.workloads) w), simulated
    FROM readings r FULL JOIN faults f USING (node, gpu_id, simulated) LEFT JOIN hit h USING (node, gpu_id, simulated)
    ORDER BY simulated, coalesce(r.lost, 0) DESC, coalesce(f.hardware, 0) DESC, coalesce(f.faults, 0) DESC, coalesce(r.throttled, 0) DESC, node, gpu_id;
END $$;
-- +goose StatementEnd
COMMENT ON FUNCTION gpuyard.health IS 'Faults, throttled time and time lost, stalled or faulty for each GPU, worst first. workloads_hit are those that a fault named, and those that held the GPU when its hardware failed or throttled. A null gpu_id is the node as a whole.';

-- +goose StatementBegin
CREATE FUNCTION gpuyard.routing(since timestamptz DEFAULT now() - interval '7 days', until timestamptz DEFAULT now(), group_by text DEFAULT 'model')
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
-- +goose StatementEnd
COMMENT ON FUNCTION gpuyard.routing IS 'Time to first token and in the queue, cache hits and regret of the requests that arrived in the range. group_by is model, worker, tenant or policy. failed includes refused. Expected and reported cached tokens cover the requests that have both.';

-- +goose StatementBegin
CREATE FUNCTION gpuyard.migrations(since timestamptz DEFAULT now() - interval '7 days', until timestamptz DEFAULT now())
RETURNS TABLE ("time" timestamptz, workload text, from_gpu_id text, to_gpu_id text, cause text, outcome text,
               predicted_gain_percent double precision, measured_gain_percent double precision,
               predicted_cost_seconds double precision, measured_cost_seconds double precision, migration_id text, simulated boolean)
LANGUAGE sql STABLE AS $$
SELECT min(m.time), max(m.workload), max(m.from_gpu_id), max(m.to_gpu_id), max(m.cause),
       CASE WHEN bool_or(m.advice) THEN 'advice'
            ELSE (array_agg(m.step ORDER BY m.time DESC, array_position('{measured,done,failed,expired,started,proposed}', m.step)))[1] END,
       max(m.predicted_gain_percent), max(m.measured_gain_percent), max(m.predicted_cost_seconds), max(m.measured_cost_seconds),
       m.migration_id, m.simulated
FROM gpuyard.migrations m
WHERE m.migration_id IN (SELECT r.migration_id FROM gpuyard.migrations r WHERE r.time >= since AND r.time < until)
GROUP BY m.migration_id, m.simulated HAVING min(m.time) >= since
ORDER BY m.simulated, 1 DESC, m.migration_id
$$;
-- +goose StatementEnd
COMMENT ON FUNCTION gpuyard.migrations(timestamptz, timestamptz) IS 'One row for each move that was proposed in the range, newest first, with its predicted and measured gain and pause. outcome is its latest step, or advice.';

-- expectation returns, for each whole GPU, the part of the range in which samples were due and the spans that have none.
-- They are due from its first sample on: to the present from a producer, and to the last row of an import.
-- +goose StatementBegin
CREATE FUNCTION gpuyard_store.expectation(since timestamptz, until timestamptz)
RETURNS TABLE (node text, gpu_id text, simulated boolean, due tstzrange, missing tstzmultirange, unknown_seconds double precision, last_sample timestamptz)
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_custom_plan SET jit = off SET work_mem = '64MB' AS $$
#variable_conflict use_column
BEGIN
    PERFORM gpuyard_store.require_range(since, until);
    RETURN QUERY
    WITH spans AS (
        SELECT g.node, g.gpu_id, g.simulated, g.imported, g.interval_ms, g.covered,
               1 - coalesce(g.known_seconds / nullif(g.measured_seconds, 0), 0) AS unknown, unnest(g.covered) AS span
        FROM gpuyard_store.gpu_pieces(since, until, '1 hour', NULL) g WHERE g.parent_gpu_id IS NULL
    ), seen AS (
        SELECT s.gpu_id, s.simulated, max(s.node) AS node, bool_and(s.imported) AS imported, max(s.interval_ms) AS interval_ms,
               gpuyard_store.close_gaps(range_agg(s.span), min(s.interval_ms)) AS covered, sum(s.unknown * gpuyard_store.seconds(s.span)) AS unknown
        FROM spans s GROUP BY 1, 2
    ), before AS (
        -- A GPU that has been silent for 30 days is taken to be retired.
        SELECT d.gpu_id, d.simulated, max(d.node) AS node, bool_and(d.imported) AS imported, max(b.time) AS time
        FROM gpuyard_store.devices d, LATERAL (SELECT coalesce(
            (SELECT s.time FROM gpuyard_store.gpu_samples s
             WHERE s.device = d.key AND s.time < since AND s.time >= since - interval '30 days' ORDER BY s.time DESC LIMIT 1),
            (SELECT least(upper(g.covered), since) FROM gpuyard_store.gpu_hours g
             WHERE g.gpu_id = d.gpu_id AND g.simulated = d.simulated AND g.imported = d.imported AND g.sealed
               AND g.hour < since AND g.hour >= since - interval '30 days' AND lower(g.covered) < since ORDER BY g.hour DESC LIMIT 1)) AS time OFFSET 0) b
        WHERE d.parent_gpu_id IS NULL AND b.time IS NOT NULL GROUP BY 1, 2
    ), ends AS (
        SELECT coalesce(s.node, b.node) AS node, gpu_id, simulated, s.covered, s.unknown, coalesce(upper(s.covered), b.time) AS last_sample,
               CASE WHEN b.time IS NULL THEN greatest(lower(s.covered), since) ELSE since END AS starts,
               CASE WHEN s.imported AND b.imported IS NOT FALSE THEN upper(s.covered) ELSE greatest(least(until, now()), upper(s.covered)) END AS ends,
               greatest(2 * s.interval_ms, 15000) * interval '1 ms' AS in_flight
        FROM seen s FULL JOIN before b USING (gpu_id, simulated) WHERE s.covered IS NOT NULL OR NOT b.imported
    )
    SELECT e.node, e.gpu_id, e.simulated, tstzrange(e.starts, e.ends),
           multirange(tstzrange(e.starts, CASE WHEN e.ends - upper(e.covered) <= e.in_flight THEN upper(e.covered) ELSE e.ends END))
               - coalesce(e.covered, '{}'),
           e.unknown, e.last_sample
    FROM ends e WHERE e.starts < e.ends;
END $$;
-- +goose StatementEnd

-- +goose StatementBegin
CREATE FUNCTION gpuyard.coverage(since timestamptz DEFAULT now() - interval '7 days', until timestamptz DEFAULT now())
RETURNS TABLE (node text, gpu_id text, coverage_percent double precision, missing_seconds double precision, gaps bigint,
               longest_gap_seconds double precision, longest_gap_start timestamptz, unknown_utilization_seconds double precision,
               expected_since timestamptz, last_sample timestamptz, simulated boolean)
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
SELECT e.node, e.gpu_id, 100 * (1 - g.seconds / gpuyard_store.seconds(e.due)), g.seconds, g.gaps,
       gpuyard_store.seconds(g.longest), lower(g.longest), e.unknown_seconds, lower(e.due), e.last_sample, e.simulated
FROM gpuyard_store.expectation(since, until) e, LATERAL (
    SELECT coalesce(sum(gpuyard_store.seconds(gap)), 0) AS seconds, count(*) AS gaps,
           (array_agg(gap ORDER BY gpuyard_store.seconds(gap) DESC, gap))[1] AS longest
    FROM unnest(e.missing) gap) g
ORDER BY e.simulated, 3, e.gpu_id
$$;
-- +goose StatementEnd
COMMENT ON FUNCTION gpuyard.coverage IS 'How much of the range each GPU was measured, least first. Samples are expected from its first one on: to the present from a producer, and to the last row of an import. unknown_utilization_seconds is measured time with no utilisation, as under MIG.';

-- +goose StatementBegin
CREATE FUNCTION gpuyard.coverage_gaps(since timestamptz DEFAULT now() - interval '7 days', until timestamptz DEFAULT now())
RETURNS TABLE (node text, starts timestamptz, ends timestamptz, missing_seconds double precision, gpus bigint, gpu_ids text[], simulated boolean)
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
SELECT e.node, lower(gap), upper(gap), gpuyard_store.seconds(gap), count(*), array_agg(e.gpu_id ORDER BY e.gpu_id), e.simulated
FROM gpuyard_store.expectation(since, until) e, unnest(e.missing) gap
GROUP BY e.node, e.simulated, gap
ORDER BY e.simulated, 4 DESC, 2, e.node
$$;
-- +goose StatementEnd
COMMENT ON FUNCTION gpuyard.coverage_gaps IS 'Each span that coverage counts as missing, longest first, with the node''s GPUs that share it. The view gaps names events that a stream or a spool dropped.';
