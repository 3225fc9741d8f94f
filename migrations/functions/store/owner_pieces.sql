-- Rollups know idleness at 5% for 5 minutes or more. Other terms need raw samples; for a sealed
-- hour they get the best that it can prove.
CREATE OR REPLACE FUNCTION gpuyard_store.owner_pieces(since timestamptz, until timestamptz, step interval, whole_gpu_ids text[],
                                           idle_percent double precision DEFAULT 5, shortest_idle interval DEFAULT '5 minutes')
RETURNS SETOF gpuyard_store.owner_hours LANGUAGE sql STABLE AS $$
SELECT * FROM gpuyard_store.owner_hours o
WHERE o.hour >= since AND o.hour <= until - interval '1 hour' AND (whole_gpu_ids IS NULL OR o.whole_gpu_id = ANY (whole_gpu_ids))
  AND (o.sealed OR step >= interval '1 hour' AND idle_percent = 5 AND shortest_idle >= interval '5 minutes'
                   AND (o.hour, o.imported) NOT IN (SELECT DISTINCT d.hour, d.imported FROM gpuyard_store.dirty_hours d))
UNION ALL
SELECT o.hour, o.imported, true, o.simulated, o.interval_ms, o.held_seconds * part, o.known_seconds * part, o.used_seconds * part,
       o.memory_seconds * part, o.memory_byte_seconds * part, o.energy_joules * part, o.peak_percent, o.peak_memory_bytes,
       o.asked_bytes, o.memory_total_bytes, o.idle_share, o.node, o.gpu_id, o.whole_gpu_id, o.gpu_name, o.workload, o.user_name,
       o.held * multirange(tstzrange(since, until)), o.idle * multirange(tstzrange(since, until)), o.idle_seconds * part, NULL
FROM gpuyard_store.owner_hours o, gpuyard_store.share_within(o.held, since, until) part
WHERE o.sealed AND o.hour IN (nullif(gpuyard_store.bin('1 hour', since), since), nullif(gpuyard_store.bin('1 hour', until), until))
  AND part > 0 AND (whole_gpu_ids IS NULL OR o.whole_gpu_id = ANY (whole_gpu_ids))
UNION ALL
SELECT o.* FROM gpuyard_store.resumed_hours(since, until) r, gpuyard_store.resume_owners(r.hour, false, r.summed, r.ends, r.late, whole_gpu_ids) o
WHERE step >= interval '1 hour' AND idle_percent = 5 AND shortest_idle >= interval '5 minutes'
UNION ALL
SELECT o.* FROM gpuyard_store.raw_spans(since, until, step < interval '1 hour' OR idle_percent <> 5 OR shortest_idle < interval '5 minutes') r,
     gpuyard_store.sum_owners(lower(r.span), upper(r.span), r.imported, least(step, interval '1 hour'), whole_gpu_ids,
                              idle_percent, least(shortest_idle, interval '5 minutes')) o
$$;
