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
    FROM gpuyard_store.process_samples_imported s
    JOIN gpuyard_store.holdings h ON h.key = s.holding
    CROSS JOIN LATERAL (SELECT gpuyard_store.gpu_key(h.gpu_id, h.simulated) AS gpu) k
    WHERE s.time >= since - interval '50 ms'
      AND s.time < until
      AND (holding_keys IS NULL OR s.holding = ANY (holding_keys))
),

readings AS (
    SELECT
        s.time,
        gpuyard_store.gpu_key(d.gpu_id, d.simulated) AS gpu,
        s.interval_ms,
        s.utilization_percent,
        s.memory_used_bytes,
        s.memory_total_bytes,
        s.power_watts,
        s.temperature_celsius,
        s.health
    FROM gpuyard_store.gpu_samples s
    JOIN gpuyard_store.devices d ON d.key = s.device
    WHERE s.imported = from_files
      AND s.time >= since
      AND s.time < until
      AND (device_keys IS NULL OR s.device = ANY (device_keys))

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
          FROM gpuyard_store.gpu_samples_imported s
          JOIN gpuyard_store.devices d ON d.key = s.device
          WHERE s.time >= gpuyard_store.bin('1 hour', since)
            AND s.time < until + interval '1 hour'
            AND gpuyard_store.gpu_key(d.gpu_id, d.simulated) = p.gpu
            AND gpuyard_store.bin('1 hour', s.time) = gpuyard_store.bin('1 hour', p.time)
      )
),

-- Time that is in a sealed rollup is not counted again. Nor is imported time that a producer measured too.
already_counted AS (
    SELECT
        gpuyard_store.gpu_key(g.gpu_id, g.simulated) AS gpu,
        g.hour,
        range_agg(s) AS spans
    FROM gpuyard_store.gpu_hours g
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
        upper(g.covered) AS time
    FROM gpuyard_store.gpu_hours g
    WHERE resumes
      AND g.hour = gpuyard_store.bin('1 hour', since)
      AND NOT g.imported
      AND NOT g.sealed
),

-- The readings whose middle lies in time not yet counted, each with its distance from the one before.
uncounted AS (
    SELECT
        r.*,
        round(1000 * date_part('epoch', r.time - coalesce(lag(r.time) OVER by_time, s.time)))::bigint AS gap_ms,
        gpuyard_store.bin('1 hour', coalesce(lag(r.time) OVER by_time, s.time))
            = gpuyard_store.bin('1 hour', r.time) AS same_hour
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
)

SELECT
    u.time,
    u.gpu,
    weight.ms,
    tstzrange(u.time - greatest(weight.ms, 1) * interval '1 ms', u.time) AS span,
    u.utilization_percent AS percent,
    u.memory_used_bytes AS memory,
    u.memory_total_bytes AS capacity,
    u.power_watts AS watts,
    u.temperature_celsius AS celsius,
    u.health
FROM uncounted u
CROSS JOIN LATERAL (
    SELECT CASE
        -- Samples that overlap, as from two producers on one node, share their time.
        WHEN u.same_hour AND u.gap_ms < u.interval_ms * 0.9::float8 THEN u.gap_ms
        -- Any other weighs its interval, up to a day.
        ELSE least(greatest(u.interval_ms, 0), 86400000)
    END AS ms
) weight
WHERE u.gap_ms IS DISTINCT FROM 0
$$;
