-- +goose Up
-- A range is answered in pieces: rollups for its whole hours that are up to date, raw samples for
-- the rest, and sealed rollups wherever they lie, prorated where the range cuts them. An hour that
-- is rolled up in part, as the current one is, is resumed from its watermark.

-- resumed_hours returns the live hours that are dirty or cut by until, and whose rollups lie within the range.
-- +goose StatementBegin
CREATE FUNCTION gpuyard_store.resumed_hours(since timestamptz, until timestamptz)
RETURNS TABLE (hour timestamptz, summed timestamptz, ends timestamptz, late text[]) LANGUAGE plpgsql STABLE ROWS 1 AS $$
BEGIN
    RETURN QUERY
    SELECT h.hour, p.summed, least(h.hour + interval '1 hour', until), p.late
    FROM (SELECT d.hour FROM gpuyard_store.dirty_hours d WHERE NOT d.imported UNION SELECT gpuyard_store.bin('1 hour', until)) h,
         gpuyard_store.progress(h.hour, false) p
    WHERE h.hour >= since AND h.hour < until AND p.summed > h.hour AND p.summed <= until;
END $$;
-- +goose StatementEnd

-- raw_spans returns the parts of a range that must be read from raw samples, a day at a time.
-- +goose StatementBegin
CREATE FUNCTION gpuyard_store.raw_spans(since timestamptz, until timestamptz, all_raw boolean)
RETURNS TABLE (imported boolean, span tstzrange) LANGUAGE plpgsql STABLE ROWS 2 AS $$
BEGIN
    RETURN QUERY
    WITH hours AS (
        SELECT d.hour, d.imported FROM gpuyard_store.dirty_hours d WHERE d.hour > since - interval '1 hour' AND d.hour < until
        UNION
        SELECT g.hour, g.imported FROM gpuyard_store.gpu_hours g
        WHERE g.hour IN (nullif(gpuyard_store.bin('1 hour', since), since), nullif(gpuyard_store.bin('1 hour', until), until)) AND NOT g.sealed
        UNION
        SELECT g.hour, g.imported FROM gpuyard_store.gpu_hours g
        WHERE all_raw AND g.hour > since - interval '1 hour' AND g.hour < until AND NOT g.sealed
        EXCEPT
        SELECT r.hour, false FROM gpuyard_store.resumed_hours(since, until) r WHERE NOT all_raw
    )
    SELECT h.imported, unnest(range_agg(tstzrange(h.hour, h.hour + interval '1 hour') * tstzrange(since, until)))
    FROM hours h GROUP BY h.imported, gpuyard_store.bin('24 hours', h.hour);
END $$;
-- +goose StatementEnd

CREATE FUNCTION gpuyard_store.share_within(spans tstzmultirange, since timestamptz, until timestamptz) RETURNS double precision
LANGUAGE sql IMMUTABLE RETURN gpuyard_store.total_seconds(spans * multirange(tstzrange(since, until))) / gpuyard_store.total_seconds(spans);

-- A step under an hour reads only raw samples, and must divide an hour.
-- +goose StatementBegin
CREATE FUNCTION gpuyard_store.gpu_pieces(since timestamptz, until timestamptz, step interval, gpu_ids text[])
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
-- +goose StatementEnd

-- Rollups know idleness at 5% for 5 minutes or more. Other terms need raw samples; for a sealed
-- hour they get the best that it can prove.
-- +goose StatementBegin
CREATE FUNCTION gpuyard_store.owner_pieces(since timestamptz, until timestamptz, step interval, whole_gpu_ids text[],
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
-- +goose StatementEnd

-- The hourly views take the hour from the mark, so that a condition on it spares other hours' raw samples.
CREATE VIEW gpuyard.gpu_hourly AS
SELECT at AS hour, node, gpu_id, max(parent_gpu_id) AS parent_gpu_id, max(gpu_name) AS gpu_name, sum(samples)::bigint AS samples,
       sum(measured_seconds) AS measured_seconds, sum(used_seconds) AS used_seconds,
       100 * sum(used_seconds) / nullif(sum(known_seconds), 0) AS utilization_percent, max(peak_percent) AS peak_utilization_percent,
       (sum(memory_byte_seconds) / nullif(sum(memory_seconds), 0))::bigint AS memory_used_bytes,
       max(peak_memory_bytes) AS peak_memory_bytes, max(memory_total_bytes) AS memory_total_bytes,
       sum(energy_joules) / nullif(sum(power_seconds), 0) AS power_watts, sum(energy_joules) AS energy_joules,
       sum(celsius_seconds) / nullif(sum(heat_seconds), 0) AS temperature_celsius, max(peak_celsius) AS peak_temperature_celsius,
       sum(throttled_seconds) AS throttled_seconds, sum(lost_seconds) AS lost_seconds, simulated, bool_and(imported) AS imported
FROM (
    SELECT g.hour AS at, g.* FROM gpuyard_store.gpu_hours g
    WHERE g.sealed OR (g.hour, g.imported) NOT IN (SELECT DISTINCT d.hour, d.imported FROM gpuyard_store.dirty_hours d)
    UNION ALL
    SELECT d.hour, g.* FROM (SELECT DISTINCT hour, imported FROM gpuyard_store.dirty_hours) d, gpuyard_store.progress(d.hour, d.imported) p,
         gpuyard_store.resume_gpus(d.hour, d.imported, p.summed, d.hour + interval '1 hour', p.late, NULL) g
) pieces
GROUP BY at, node, gpu_id, simulated;

CALL gpuyard_store.describe_view('gpu_hourly', 'One row for each GPU or MIG slice in each hour that has samples, up to the latest. Means are weighed by time. It outlives the raw samples.',
    'hour', 'The start of the hour, in UTC.',
    'samples', 'The samples counted.',
    'measured_seconds', 'The time that they stand for. The rest of the hour is unknown.',
    'used_seconds', 'Time multiplied by utilisation. Null if utilisation was never known.',
    'utilization_percent', 'The mean, over the time in which it was known.',
    'peak_utilization_percent', 'The highest sample.',
    'memory_used_bytes', 'The mean.',
    'peak_memory_bytes', 'The highest sample.',
    'memory_total_bytes', 'The GPU''s capacity.',
    'power_watts', 'The mean draw.',
    'energy_joules', 'Power multiplied by time.',
    'temperature_celsius', 'The mean.',
    'peak_temperature_celsius', 'The highest sample.',
    'throttled_seconds', 'Time slowed by heat or a power brake. Null if health was never known.',
    'lost_seconds', 'Time lost, stalled or faulty. Null if health was never known.',
    'imported', 'True if every sample was read from a file.');

CREATE VIEW gpuyard.workload_hourly AS
SELECT at AS hour, workload, max(user_name) AS user_name, node, gpu_id, max(gpu_name) AS gpu_name,
       sum(held_seconds) AS allocated_gpu_seconds, sum(used_seconds) AS used_gpu_seconds,
       100 * sum(used_seconds) / nullif(sum(known_seconds), 0) AS utilization_percent,
       (sum(memory_byte_seconds) / nullif(sum(memory_seconds), 0))::bigint AS memory_used_bytes,
       max(peak_memory_bytes) AS peak_memory_bytes, max(asked_bytes) AS asked_bytes, sum(energy_joules) AS energy_joules,
       simulated, bool_and(imported) AS imported
FROM (
    SELECT o.hour AS at, o.* FROM gpuyard_store.owner_hours o
    WHERE o.sealed OR (o.hour, o.imported) NOT IN (SELECT DISTINCT d.hour, d.imported FROM gpuyard_store.dirty_hours d)
    UNION ALL
    SELECT d.hour, o.* FROM (SELECT DISTINCT hour, imported FROM gpuyard_store.dirty_hours) d, gpuyard_store.progress(d.hour, d.imported) p,
         gpuyard_store.resume_owners(d.hour, d.imported, p.summed, d.hour + interval '1 hour', p.late, NULL) o
) pieces
GROUP BY at, workload, node, gpu_id, simulated;

CALL gpuyard_store.describe_view('workload_hourly', 'One row for each owner on each GPU or MIG slice in each hour, up to the latest. A shared GPU is split, so rows can be summed. It outlives the raw samples.',
    'hour', 'The start of the hour, in UTC.',
    'gpu_name', 'The model of the whole GPU.',
    'allocated_gpu_seconds', 'Time held by process, allocation or grant, multiplied by the owner''s share of the whole GPU.',
    'used_gpu_seconds', 'Time multiplied by the owner''s part of the GPU''s utilisation. Null if that was never known.',
    'utilization_percent', 'Used against allocated, over the time in which use was known. Over 100 if it used more than its share.',
    'memory_used_bytes', 'The mean of what its processes held together.',
    'peak_memory_bytes', 'The most that they held at one tick.',
    'asked_bytes', 'Its grant, or the capacity that a scheduler gave it. Null if it asked for nothing.',
    'energy_joules', 'Its share of the GPU''s energy.',
    'imported', 'True if every sample was read from a file.');
