CREATE OR REPLACE FUNCTION gpuyard_store.resume_owners(hour timestamptz, from_files boolean, summed timestamptz, until timestamptz, late text[], gpu_ids text[])
RETURNS SETOF gpuyard_store.owner_hours LANGUAGE plpgsql STABLE SECURITY DEFINER ROWS 100
SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_custom_plan SET jit = off SET work_mem = '64MB' AS $$
#variable_conflict use_variable
BEGIN
    RETURN QUERY
    WITH pieces AS (
        SELECT * FROM gpuyard_store.owner_hours r
        WHERE summed > hour AND r.hour = hour AND NOT r.imported AND NOT r.sealed
          AND r.whole_gpu_id <> ALL (late) AND (gpu_ids IS NULL OR r.whole_gpu_id = ANY (gpu_ids))
        UNION ALL
        SELECT * FROM gpuyard_store.sum_owners(summed, until, from_files, '1 hour', gpu_ids, 5, '5 minutes', resumes => summed > hour) t
        WHERE summed < until AND t.whole_gpu_id <> ALL (late)
        UNION ALL
        SELECT * FROM gpuyard_store.sum_owners(hour, until, false, '1 hour', gpuyard_store.among(late, gpu_ids), 5, '5 minutes') WHERE late <> '{}'
    ), sums AS MATERIALIZED (
        SELECT o.simulated, max(o.interval_ms) AS interval_ms, sum(o.held_seconds) AS held_seconds, sum(o.known_seconds) AS known,
               sum(o.used_seconds) AS used, sum(o.memory_seconds) AS memory_known, sum(o.memory_byte_seconds) AS memory, sum(o.energy_joules) AS energy,
               max(o.peak_percent) AS peak_percent, max(o.peak_memory_bytes) AS peak_memory, max(o.asked_bytes) AS asked, max(o.memory_total_bytes) AS capacity,
               sum(o.idle_share * o.idle_seconds) / nullif(sum(o.idle_seconds), 0) AS idle_share, sum(o.idle_seconds) AS idle_seconds,
               max(o.node) AS node, o.gpu_id, max(o.whole_gpu_id) AS whole_gpu_id, max(o.gpu_name) AS gpu_name,
               max(o.workload) AS workload, max(o.user_name) AS user_name,
               gpuyard_store.close_gaps(gpuyard_store.unite(o.held), max(o.interval_ms)) AS held,
               gpuyard_store.close_gaps(gpuyard_store.unite(coalesce(o.all_idle, o.idle)), max(o.interval_ms)) AS idle
        FROM pieces o GROUP BY o.gpu_id, o.simulated, coalesce(o.workload, '')
    )
    SELECT hour, from_files, false, s.simulated, s.interval_ms, s.held_seconds, s.known, s.used, s.memory_known, s.memory, s.energy,
           s.peak_percent, s.peak_memory, s.asked, s.capacity, s.idle_share, s.node, s.gpu_id, s.whole_gpu_id, s.gpu_name, s.workload, s.user_name, s.held,
           (SELECT range_agg(spell) FROM unnest(s.idle) spell
            WHERE upper(spell) - lower(spell) >= interval '5 minutes' OR lower(spell) = lower(s.held) OR upper(spell) = upper(s.held)),
           s.idle_seconds, CASE WHEN until < hour + interval '1 hour' THEN s.idle END
    FROM sums s;
END $$;
