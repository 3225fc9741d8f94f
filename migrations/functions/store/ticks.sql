-- ticks returns one row for each GPU or slice at each tick that should count, with the time that it stands for.
-- All accounting starts from these rows, so no moment of a GPU is counted twice.
--
-- from_files chooses imported samples or live ones. Null keys stand for all. If it resumes, since is
-- a watermark, and each GPU's first tick follows the last one in its rollup.
CREATE OR REPLACE FUNCTION gpuyard_store.ticks(
    since        timestamptz,
    until        timestamptz,
    from_files   boolean,
    device_keys  bigint[],
    holding_keys bigint[],
    resumes      boolean
)
RETURNS TABLE (
    "time"   timestamptz,
    gpu      bigint,    -- its gpu_key
    ms       bigint,    -- the tick's weight
    span     tstzrange, -- the time that it stands for, which ends at the tick
    percent  double precision,
    memory   bigint,
    capacity bigint,
    watts    double precision,
    celsius  double precision,
    health   text
)
LANGUAGE sql STABLE
AS $$
WITH logged_processes AS (
    SELECT
        s.time,
        s.interval_ms,
        k.gpu,
        lag(s.time) OVER (PARTITION BY k.gpu ORDER BY s.time) AS previous
    FROM gpuyard_store.owner_samples_in(since - interval '50 ms', until, true, holding_keys) s
    CROSS JOIN LATERAL (SELECT gpuyard_store.gpu_key(s.gpu_id, s.simulated) AS gpu) k
    WHERE s.process_id IS NOT NULL
),

readings AS (
    SELECT
        s.time,
        gpuyard_store.gpu_key(s.gpu_id, s.simulated) AS gpu,
        s.interval_ms,
        s.utilization_percent,
        s.memory_used_bytes,
        s.memory_total_bytes,
        s.power_watts,
        s.temperature_celsius,
        s.health
    FROM gpuyard_store.gpu_samples_in(since, until, from_files, device_keys) s

    UNION ALL

    -- An imported log of processes shows that its GPU was held, even in hours with no log of the GPU itself.
    -- Such a tick has no readings. Rows that follow each other within 50 ms are one tick.
    SELECT p.time, p.gpu, p.interval_ms, NULL, NULL, NULL, NULL, NULL, NULL
    FROM logged_processes p
    WHERE from_files
      AND p.time >= since
      AND (p.previous IS NULL OR p.time - p.previous >= interval '50 ms')
      AND NOT EXISTS (
          SELECT
          FROM gpuyard_store.gpu_samples_in(gpuyard_store.bin('1 hour', since), until + interval '1 hour', true, NULL) s
          WHERE gpuyard_store.gpu_key(s.gpu_id, s.simulated) = p.gpu
            AND gpuyard_store.bin('1 hour', s.time) = gpuyard_store.bin('1 hour', p.time)
      )
),

-- Time that is in a sealed rollup is not counted again. Nor is imported time that a producer measured too.
already_counted AS (
    SELECT
        gpuyard_store.gpu_key(g.gpu_id, g.simulated) AS gpu,
        g.hour,
        range_agg(s) AS spans
    FROM (
        SELECT * FROM gpuyard_store.gpu_hours
        UNION ALL
        SELECT * FROM gpuyard_store.pending_live_hours(since, until) WHERE from_files
    ) g
    CROSS JOIN unnest(g.covered) s
    WHERE g.hour > since - interval '1 hour'
      AND g.hour < until
      AND (g.sealed OR (from_files AND NOT g.imported))
    GROUP BY 1, 2
),

-- When it resumes, each GPU's last tick before the watermark.
last_summed AS (
    SELECT
        gpuyard_store.gpu_key(g.gpu_id, g.simulated) AS gpu,
        upper(g.covered) AS time,
        g.gpu_id,
        g.simulated
    FROM gpuyard_store.gpu_hours g
    WHERE resumes
      AND g.hour = gpuyard_store.bin('1 hour', since)
      AND NOT g.imported
      AND NOT g.sealed
),

-- The readings whose middle lies in time not yet counted, each with its distance from the one before, and the time
-- of the one before that.
uncounted AS (
    SELECT
        r.*,
        round(1000 * date_part('epoch', r.time - coalesce(lag(r.time) OVER by_time, s.time)))::bigint AS gap_ms,
        gpuyard_store.bin('1 hour', coalesce(lag(r.time) OVER by_time, s.time))
            = gpuyard_store.bin('1 hour', r.time) AS same_hour,
        lag(r.time, 2) OVER by_time AS second_last,
        s.gpu_id AS resumed_gpu_id,
        s.simulated AS resumed_simulated
    FROM readings r
    LEFT JOIN already_counted c ON c.gpu = r.gpu AND c.hour = gpuyard_store.bin('1 hour', r.time)
    LEFT JOIN last_summed s ON s.gpu = r.gpu
    WHERE c.spans IS NULL
       OR NOT c.spans @> r.time - greatest(r.interval_ms, 1) * interval '0.5 ms'
    -- Of samples at one instant the first counts, and it must be the same one however they were read.
    WINDOW by_time AS (
        PARTITION BY r.gpu
        ORDER BY r.time, r.utilization_percent, r.interval_ms, r.memory_used_bytes, r.memory_total_bytes,
                 r.power_watts, r.temperature_celsius, r.health
    )
),

weighed AS (
    SELECT
        u.*,
        least(
            CASE
                -- A sample that overlaps no other weighs its interval.
                WHEN (u.same_hour AND u.gap_ms < u.interval_ms) IS NOT TRUE THEN greatest(u.interval_ms, 0)
                -- Samples that overlap, as from two producers on one node, share their time.
                WHEN u.gap_ms < u.interval_ms * 0.9::float8 THEN u.gap_ms
                -- A slight overlap is one producer's jitter, unless it is the third sample in an interval and a half.
                WHEN u.second_last >= recent.since THEN u.gap_ms
                WHEN u.second_last IS NOT NULL OR u.resumed_gpu_id IS NULL THEN u.interval_ms
                -- The samples before the watermark were not read, so it looks there.
                WHEN gpuyard_store.count_live_samples(u.resumed_gpu_id, u.resumed_simulated, recent.since, u.time) >= 2
                    THEN u.gap_ms
                ELSE u.interval_ms
            END,
            86400000 -- a day
        ) AS ms
    FROM uncounted u
    CROSS JOIN LATERAL (
        SELECT greatest(u.time - u.interval_ms * interval '1.5 ms', gpuyard_store.bin('1 hour', u.time)) AS since
    ) recent
    WHERE u.gap_ms IS DISTINCT FROM 0
    OFFSET 0 -- makes PostgreSQL compute the weight once, not at each use
)

SELECT
    w.time,
    w.gpu,
    w.ms,
    tstzrange(w.time - greatest(w.ms, 1) * interval '1 ms', w.time) AS span,
    w.utilization_percent AS percent,
    w.memory_used_bytes AS memory,
    w.memory_total_bytes AS capacity,
    w.power_watts AS watts,
    w.temperature_celsius AS celsius,
    w.health
FROM weighed w
$$;
