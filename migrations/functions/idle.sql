CREATE OR REPLACE FUNCTION gpuyard.idle(since timestamptz DEFAULT now() - interval '7 days', until timestamptz DEFAULT now(),
                             below_percent double precision DEFAULT 5, at_least interval DEFAULT '30 minutes')
RETURNS TABLE (workload text, user_name text, gpus bigint, idle_gpu_hours double precision, longest_seconds double precision,
               idle_since timestamptz, memory_bytes bigint, cost double precision, gpu_ids text[], simulated boolean)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_custom_plan SET jit = off SET work_mem = '64MB' AS $$
#variable_conflict use_column
BEGIN
    PERFORM gpuyard_store.require_range(since, until);
    PERFORM gpuyard_store.require(below_percent > 0 AND below_percent <= 100, 'below_percent must be over 0 and at most 100');
    PERFORM gpuyard_store.require(at_least >= interval '0', 'at_least must not be negative');
    RETURN QUERY
    WITH spans AS (
        SELECT o.workload, o.gpu_id, o.simulated, o.user_name, o.gpu_name, o.interval_ms, o.peak_memory_bytes,
               CASE WHEN k.throughout THEN o.held_seconds / gpuyard_store.total_seconds(o.held) ELSE o.idle_share END AS share,
               unnest(CASE WHEN k.throughout THEN o.held WHEN NOT o.sealed OR below_percent >= 5 THEN o.idle END) AS span
        FROM gpuyard_store.owner_pieces(since, until, '1 hour', NULL, below_percent, at_least) o,
             LATERAL (SELECT below_percent <> 5 AND o.sealed AND o.peak_percent < below_percent
                             AND o.held_seconds > 0 AND o.known_seconds >= o.held_seconds * 0.999 AS throughout) k
    ), marked AS (
        SELECT s.*, coalesce(lower(s.span) - lag(upper(s.span)) OVER place > s.interval_ms * interval '0.5 ms', true) AS begins
        FROM spans s WINDOW place AS (PARTITION BY s.gpu_id COLLATE "C", s.workload COLLATE "C", s.simulated ORDER BY lower(s.span))
    ), numbered AS (
        SELECT m.*, sum(m.begins::int) OVER (PARTITION BY m.gpu_id COLLATE "C", m.workload COLLATE "C", m.simulated ORDER BY lower(m.span)) AS spell FROM marked m
    ), spells AS (
        SELECT n.workload, n.gpu_id, n.simulated, max(n.user_name) AS user_name, max(n.gpu_name) AS gpu_name,
               tstzrange(min(lower(n.span)), max(upper(n.span))) AS span, max(n.peak_memory_bytes) AS memory,
               sum(gpuyard_store.seconds(n.span) * n.share) AS seconds,
               max(upper(n.span)) + greatest(3 * max(n.interval_ms), 60000) * interval '1 ms' >= least(until, now()) AS ongoing
        FROM numbered n GROUP BY n.workload, n.gpu_id, n.simulated, n.spell
        HAVING max(upper(n.span)) - min(lower(n.span)) >= at_least
    ), places AS MATERIALIZED (
        SELECT s.workload, s.gpu_id, s.simulated, max(s.user_name) AS user_name, sum(s.seconds) AS seconds,
               max(gpuyard_store.seconds(s.span)) AS longest, max(lower(s.span)) FILTER (WHERE s.ongoing) AS idle_since,
               max(s.memory) AS memory, gpuyard.price(max(s.gpu_name)) AS price
        FROM spells s GROUP BY 1, 2, 3
    )
    SELECT p.workload, max(p.user_name), count(*), sum(p.seconds) / 3600, max(p.longest), min(p.idle_since), sum(p.memory)::bigint,
           CASE WHEN bool_and(p.price IS NOT NULL) THEN sum(p.seconds * p.price) / 3600 END, array_agg(p.gpu_id ORDER BY p.gpu_id), p.simulated
    FROM places p GROUP BY p.workload, p.simulated
    ORDER BY p.simulated, round(sum(p.seconds)) DESC, p.workload;
END $$;

COMMENT ON FUNCTION gpuyard.idle IS 'Owners that held a GPU while using under below_percent of it, for at_least without a break, display servers aside. Time that was not measured breaks a spell. idle_since is set if a spell runs to the end of the range. memory_bytes is the most that it held in those hours.';
