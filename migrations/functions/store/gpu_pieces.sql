-- A step under an hour reads only raw samples, and must divide an hour.
CREATE OR REPLACE FUNCTION gpuyard_store.gpu_pieces(since timestamptz, until timestamptz, step interval, gpu_ids text[])
RETURNS SETOF gpuyard_store.gpu_hours LANGUAGE sql STABLE AS $$
SELECT * FROM gpuyard_store.gpu_hours g
WHERE g.hour >= since AND g.hour <= until - interval '1 hour' AND (gpu_ids IS NULL OR g.gpu_id = ANY (gpu_ids))
  AND (g.sealed OR step >= interval '1 hour' AND (g.hour, g.imported) NOT IN (SELECT DISTINCT d.hour, d.imported FROM gpuyard_store.dirty_hours d))
UNION ALL
SELECT g.hour, g.imported, true, g.simulated, round(g.samples * part)::bigint, g.interval_ms, g.measured_seconds * part, g.known_seconds * part,
       g.used_seconds * part, g.memory_seconds * part, g.memory_byte_seconds * part, g.power_seconds * part, g.energy_joules * part,
       g.heat_seconds * part, g.celsius_seconds * part, g.throttled_seconds * part, g.lost_seconds * part,
       g.peak_percent, g.peak_memory_bytes, g.memory_total_bytes, g.peak_celsius, g.node, g.gpu_id, g.parent_gpu_id, g.gpu_name,
       g.covered * multirange(tstzrange(since, until))
FROM gpuyard_store.gpu_hours g, gpuyard_store.share_within(g.covered, since, until) part
WHERE g.sealed AND g.hour IN (nullif(gpuyard_store.bin('1 hour', since), since), nullif(gpuyard_store.bin('1 hour', until), until))
  AND part > 0 AND (gpu_ids IS NULL OR g.gpu_id = ANY (gpu_ids))
UNION ALL
SELECT g.* FROM gpuyard_store.resumed_hours(since, until) r, gpuyard_store.resume_gpus(r.hour, false, r.summed, r.ends, r.late, gpu_ids) g
WHERE step >= interval '1 hour'
UNION ALL
SELECT g.* FROM gpuyard_store.raw_spans(since, until, step < interval '1 hour') r,
     gpuyard_store.sum_gpus(lower(r.span), upper(r.span), r.imported, least(step, interval '1 hour'), gpu_ids) g
$$;
