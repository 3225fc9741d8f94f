-- ticks returns one row for each GPU or slice at each tick that should count, with the time that it stands for.
-- If it resumes, since is a watermark, and each GPU's first tick follows the last one in its rollup.
CREATE OR REPLACE FUNCTION gpuyard_store.ticks(since timestamptz, until timestamptz, from_files boolean, device_keys bigint[], holding_keys bigint[], resumes boolean)
RETURNS TABLE ("time" timestamptz, gpu bigint, ms bigint, span tstzrange, percent double precision, memory bigint, capacity bigint,
               watts double precision, celsius double precision, health text)
LANGUAGE sql STABLE AS $$
WITH readings AS (
    SELECT s.time, gpuyard_store.gpu_key(d.gpu_id, d.simulated) AS gpu, s.interval_ms, s.utilization_percent,
           s.memory_used_bytes, s.memory_total_bytes, s.power_watts, s.temperature_celsius, s.health
    FROM gpuyard_store.gpu_samples s JOIN gpuyard_store.devices d ON d.key = s.device
    WHERE s.imported = from_files AND s.time >= since AND s.time < until AND (device_keys IS NULL OR s.device = ANY (device_keys))
    UNION ALL
    -- A log of processes shows that its GPU was held, even in hours with no log of the GPU itself.
    SELECT p.time, p.gpu, p.interval_ms, NULL, NULL, NULL, NULL, NULL, NULL
    FROM (SELECT s.time, s.interval_ms, k.gpu, lag(s.time) OVER (PARTITION BY k.gpu ORDER BY s.time) AS previous
          FROM gpuyard_store.process_samples_imported s JOIN gpuyard_store.holdings h ON h.key = s.holding,
               LATERAL (SELECT gpuyard_store.gpu_key(h.gpu_id, h.simulated) AS gpu) k
          WHERE s.time >= since - interval '50 ms' AND s.time < until AND (holding_keys IS NULL OR s.holding = ANY (holding_keys))) p
    WHERE from_files AND p.time >= since AND (p.previous IS NULL OR p.time - p.previous >= interval '50 ms') AND NOT EXISTS (
        SELECT FROM gpuyard_store.gpu_samples_imported s JOIN gpuyard_store.devices d ON d.key = s.device
        WHERE s.time >= gpuyard_store.bin('1 hour', since) AND s.time < until + interval '1 hour'
          AND gpuyard_store.gpu_key(d.gpu_id, d.simulated) = p.gpu AND gpuyard_store.bin('1 hour', s.time) = gpuyard_store.bin('1 hour', p.time))
), counted AS (
    -- Time that is already in a sealed row, or that a producer measured too, is not counted again.
    SELECT gpuyard_store.gpu_key(g.gpu_id, g.simulated) AS gpu, g.hour, range_agg(s) AS spans
    FROM gpuyard_store.gpu_hours g, unnest(g.covered) s
    WHERE g.hour > since - interval '1 hour' AND g.hour < until AND (g.sealed OR from_files AND NOT g.imported)
    GROUP BY 1, 2
), summed AS (
    SELECT gpuyard_store.gpu_key(g.gpu_id, g.simulated) AS gpu, upper(g.covered) AS time
    FROM gpuyard_store.gpu_hours g WHERE resumes AND g.hour = gpuyard_store.bin('1 hour', since) AND NOT g.imported AND NOT g.sealed
), fresh AS (
    SELECT r.*, round(1000 * date_part('epoch', r.time - coalesce(lag(r.time) OVER by_time, s.time)))::bigint AS gap_ms,
           gpuyard_store.bin('1 hour', coalesce(lag(r.time) OVER by_time, s.time)) = gpuyard_store.bin('1 hour', r.time) AS same_hour
    FROM readings r LEFT JOIN counted c ON c.gpu = r.gpu AND c.hour = gpuyard_store.bin('1 hour', r.time) LEFT JOIN summed s ON s.gpu = r.gpu
    WHERE c.spans IS NULL OR NOT c.spans @> r.time - greatest(r.interval_ms, 1) * interval '0.5 ms'
    -- Of samples at one instant the first counts, and it must be the same one however they were read.
    WINDOW by_time AS (PARTITION BY r.gpu ORDER BY r.time, r.utilization_percent, r.interval_ms, r.memory_used_bytes, r.memory_total_bytes,
                       r.power_watts, r.temperature_celsius, r.health)
)
-- Samples that overlap, as from two producers on one node, share their time.
SELECT f.time, f.gpu, w.ms, tstzrange(f.time - greatest(w.ms, 1) * interval '1 ms', f.time), f.utilization_percent,
       f.memory_used_bytes, f.memory_total_bytes, f.power_watts, f.temperature_celsius, f.health
FROM fresh f, LATERAL (
    SELECT CASE WHEN f.same_hour AND f.gap_ms < f.interval_ms * 0.9::float8 THEN f.gap_ms ELSE least(greatest(f.interval_ms, 0), 86400000) END AS ms) w
WHERE f.gap_ms IS DISTINCT FROM 0
$$;
