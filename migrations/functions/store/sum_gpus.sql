-- The two functions that read raw samples sum them by step, for some whole GPUs and their slices or
-- for all. New partitions have no statistics, so only hash joins are allowed: a wrong guess at another takes hours.
CREATE OR REPLACE FUNCTION gpuyard_store.sum_gpus(since timestamptz, until timestamptz, from_files boolean, step interval, gpu_ids text[], resumes boolean DEFAULT false)
RETURNS SETOF gpuyard_store.gpu_hours LANGUAGE plpgsql STABLE SECURITY DEFINER ROWS 100
SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_custom_plan SET jit = off SET work_mem = '64MB'
SET enable_nestloop = off SET enable_mergejoin = off AS $$
DECLARE
    device_keys bigint[];
    holding_keys bigint[];
BEGIN
    IF gpu_ids IS NOT NULL THEN
        device_keys := ARRAY(SELECT key FROM gpuyard_store.devices WHERE coalesce(parent_gpu_id, gpu_id) = ANY (gpu_ids));
        holding_keys := ARRAY(SELECT key FROM gpuyard_store.holdings WHERE from_files AND gpu_id = ANY (gpu_ids));
    END IF;
    RETURN QUERY
    SELECT s.hour, from_files, false, n.simulated, s.samples, s.interval_ms, s.measured, s.known, s.used, s.memory_known, s.memory,
           s.power_known, s.energy, s.heat_known, s.heat, s.throttled, s.lost, s.peak_percent, s.peak_memory, s.capacity, s.peak_celsius,
           n.node, n.gpu_id, n.parent_gpu_id, n.gpu_name, gpuyard_store.close_gaps(s.covered, s.interval_ms)
    FROM (
        SELECT gpuyard_store.bin(step, t.time) AS hour, t.gpu, count(*) AS samples, max(t.ms) AS interval_ms,
               sum(w.seconds) AS measured,
               sum(w.seconds) FILTER (WHERE t.percent IS NOT NULL) AS known, sum(w.seconds * t.percent) / 100 AS used,
               sum(w.seconds) FILTER (WHERE t.memory IS NOT NULL) AS memory_known, sum(w.seconds * t.memory) AS memory,
               sum(w.seconds) FILTER (WHERE t.watts IS NOT NULL) AS power_known, sum(w.seconds * t.watts) AS energy,
               sum(w.seconds) FILTER (WHERE t.celsius IS NOT NULL) AS heat_known, sum(w.seconds * t.celsius) AS heat,
               sum(w.seconds * (t.health = 'throttled')::int) AS throttled,
               sum(w.seconds * (t.health IN ('lost', 'stalled', 'faulty'))::int) AS lost,
               max(t.percent) AS peak_percent, max(t.memory) AS peak_memory, max(t.capacity) AS capacity, max(t.celsius) AS peak_celsius,
               range_agg(t.span) AS covered
        FROM gpuyard_store.ticks(since, until, from_files, device_keys, holding_keys, resumes) t, LATERAL (SELECT t.ms / 1000::float8 AS seconds) w
        GROUP BY 2, 1
    ) s JOIN gpuyard_store.gpu_names(from_files) n USING (gpu);
END $$;
