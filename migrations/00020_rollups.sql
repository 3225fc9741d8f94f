-- +goose Up
-- Rollups hold sums, never means, so that rows add up over any range. A sample counts wholly in
-- the hour of its time. A sealed row has lost its raw samples and is never computed again: later
-- samples for its hour make a second row.
CREATE TABLE gpuyard_store.gpu_hours (
    hour                timestamptz NOT NULL,
    imported            boolean NOT NULL,
    sealed              boolean NOT NULL,
    simulated           boolean NOT NULL,
    samples             bigint NOT NULL,
    interval_ms         bigint NOT NULL, -- the longest
    measured_seconds    double precision NOT NULL,
    known_seconds       double precision, -- with a known utilisation
    used_seconds        double precision,
    memory_seconds      double precision,
    memory_byte_seconds double precision,
    power_seconds       double precision,
    energy_joules       double precision,
    heat_seconds        double precision,
    celsius_seconds     double precision,
    throttled_seconds   double precision,
    lost_seconds        double precision,
    peak_percent        double precision,
    peak_memory_bytes   bigint,
    memory_total_bytes  bigint,
    peak_celsius        double precision,
    node                text NOT NULL,
    gpu_id              text NOT NULL,
    parent_gpu_id       text,
    gpu_name            text,
    covered             tstzmultirange NOT NULL
);
CREATE INDEX ON gpuyard_store.gpu_hours (hour);
CREATE INDEX ON gpuyard_store.gpu_hours (gpu_id, hour);
CREATE INDEX ON gpuyard_store.gpu_hours (hour) WHERE sealed;

-- Seconds here are GPU-seconds: time multiplied by the owner's share of the whole GPU.
CREATE TABLE gpuyard_store.owner_hours (
    hour                timestamptz NOT NULL,
    imported            boolean NOT NULL,
    sealed              boolean NOT NULL,
    simulated           boolean NOT NULL,
    interval_ms         bigint NOT NULL,
    held_seconds        double precision NOT NULL,
    known_seconds       double precision,
    used_seconds        double precision,
    memory_seconds      double precision, -- plain time, to make a mean of the next column
    memory_byte_seconds double precision,
    energy_joules       double precision,
    peak_percent        double precision,
    peak_memory_bytes   bigint,
    asked_bytes         bigint,
    memory_total_bytes  bigint,
    idle_share          double precision, -- the mean share while idle
    node                text NOT NULL,
    gpu_id              text NOT NULL,
    whole_gpu_id        text NOT NULL, -- a slice's parent, else gpu_id
    gpu_name            text,          -- the whole GPU's
    workload            text,
    user_name           text,
    held                tstzmultirange NOT NULL,
    idle                tstzmultirange, -- under 5%; spans under 5 minutes only where another row may continue them
    idle_seconds        double precision, -- plain time, which weighs idle_share
    all_idle            tstzmultirange -- with the short spans too, while the row may still be added to
);
CREATE INDEX ON gpuyard_store.owner_hours (hour);
CREATE INDEX ON gpuyard_store.owner_hours (whole_gpu_id, hour);

-- A live hour's unsealed rows count its samples before this time. An hour with no row here has none counted.
CREATE TABLE gpuyard_store.watermarks (
    hour   timestamptz PRIMARY KEY,
    summed timestamptz NOT NULL
);

-- These small functions have no settings of their own, so that PostgreSQL inlines them.
CREATE FUNCTION gpuyard_store.bin(step interval, t timestamptz) RETURNS timestamptz
LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN date_bin(step, t, timestamptz '2000-01-01 00:00+00');

CREATE FUNCTION gpuyard_store.seconds(span tstzrange) RETURNS double precision
LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN date_part('epoch', upper(span) - lower(span));

-- gpu_key lets millions of samples be sorted and joined by an integer.
CREATE FUNCTION gpuyard_store.gpu_key(gpu_id text, simulated boolean) RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN hashtextextended(gpu_id, simulated::int);

CREATE FUNCTION gpuyard_store.is_display(program text) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN coalesce(program = 'X' OR lower(program) IN (
    'xorg', 'xorg.bin', 'xwayland', 'xvnc', 'gnome-shell', 'mutter', 'kwin', 'kwin_x11', 'kwin_wayland', 'plasmashell',
    'sway', 'hyprland', 'weston', 'cinnamon', 'xfwm4', 'gdm', 'sddm-greeter', 'dwm.exe', 'explorer.exe',
    'nvidia-persistenced', 'nvidia-cuda-mps-server'), false);

CREATE FUNCTION gpuyard_store.total_seconds(spans tstzmultirange) RETURNS double precision
LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN (SELECT coalesce(sum(gpuyard_store.seconds(s)), 0) FROM unnest(spans) s);

CREATE FUNCTION gpuyard_store.move_ends(spans tstzmultirange, ms double precision) RETURNS tstzmultirange
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN (SELECT range_agg(tstzrange(lower(s), upper(s) + ms * interval '1 ms')) FROM unnest(spans) s);

-- close_gaps joins spans that only a tick's jitter parts: half an interval or less.
CREATE FUNCTION gpuyard_store.close_gaps(spans tstzmultirange, interval_ms bigint) RETURNS tstzmultirange
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN spans = multirange(range_merge(spans)) THEN spans
            ELSE gpuyard_store.move_ends(gpuyard_store.move_ends(spans, interval_ms / 2), -(interval_ms / 2)) END;

-- ticks returns one row for each GPU or slice at each tick that should count, with the time that it stands for.
-- If it resumes, since is a watermark, and each GPU's first tick follows the last one in its rollup.
-- +goose StatementBegin
CREATE FUNCTION gpuyard_store.ticks(since timestamptz, until timestamptz, from_files boolean, device_keys bigint[], holding_keys bigint[], resumes boolean)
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
-- +goose StatementEnd

CREATE FUNCTION gpuyard_store.gpu_names(from_files boolean)
RETURNS TABLE (gpu bigint, gpu_id text, simulated boolean, node text, parent_gpu_id text, gpu_name text)
LANGUAGE sql STABLE AS '
SELECT gpuyard_store.gpu_key(n.gpu_id, n.simulated), n.gpu_id, n.simulated, max(n.node), max(n.parent_gpu_id), max(n.gpu_name)
FROM (SELECT gpu_id, simulated, node, parent_gpu_id, gpu_name FROM gpuyard_store.devices
      UNION ALL
      SELECT gpu_id, simulated, node, parent_gpu_id, NULL FROM gpuyard_store.holdings WHERE from_files AND imported) n
GROUP BY n.gpu_id, n.simulated';

-- The two functions that read raw samples sum them by step, for some whole GPUs and their slices or
-- for all. New partitions have no statistics, so only hash joins are allowed: a wrong guess at another takes hours.
-- +goose StatementBegin
CREATE FUNCTION gpuyard_store.sum_gpus(since timestamptz, until timestamptz, from_files boolean, step interval, gpu_ids text[], resumes boolean DEFAULT false)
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
-- +goose StatementEnd

-- capacity is a slice's memory at its first sample in a range.
CREATE FUNCTION gpuyard_store.capacity(gpu text, since timestamptz, until timestamptz) RETURNS bigint
LANGUAGE sql STABLE AS '
SELECT max(s.memory_total_bytes) FROM gpuyard_store.devices d, LATERAL (
    SELECT memory_total_bytes FROM gpuyard_store.gpu_samples
    WHERE device = d.key AND time >= since AND time < until AND memory_total_bytes > 0 ORDER BY time LIMIT 1) s
WHERE d.gpu_id = gpu';

-- sum_owners splits each tick of a whole GPU among its owners: those with a process, a scheduler's
-- allocation or a grant on it or on one of its slices. docs/reports.md states the rules.
-- +goose StatementBegin
CREATE FUNCTION gpuyard_store.sum_owners(since timestamptz, until timestamptz, from_files boolean, step interval, gpu_ids text[],
                                         idle_percent double precision, shortest_idle interval, resumes boolean DEFAULT false)
RETURNS SETOF gpuyard_store.owner_hours LANGUAGE plpgsql STABLE SECURITY DEFINER ROWS 100
SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_custom_plan SET jit = off SET work_mem = '64MB'
SET enable_nestloop = off SET enable_mergejoin = off AS $$
#variable_conflict use_variable
DECLARE
    device_keys bigint[];
    holding_keys bigint[];
BEGIN
    IF gpu_ids IS NOT NULL THEN
        device_keys := ARRAY(SELECT key FROM gpuyard_store.devices WHERE coalesce(parent_gpu_id, gpu_id) = ANY (gpu_ids));
        holding_keys := ARRAY(SELECT key FROM gpuyard_store.holdings
                              WHERE coalesce(parent_gpu_id, gpu_id) = ANY (gpu_ids) AND last_seen >= since AND first_seen < until + interval '5 minutes');
    END IF;
    RETURN QUERY
    WITH ticks AS MATERIALIZED (
        SELECT t.time, t.gpu, t.ms, t.span, t.percent, t.memory, t.capacity, t.watts
        FROM gpuyard_store.ticks(since, until, from_files, device_keys, holding_keys, resumes) t
    ), places AS MATERIALIZED (
        SELECT n.*, coalesce(n.parent_gpu_id, n.gpu_id) AS whole_gpu_id, gpuyard_store.gpu_key(coalesce(n.parent_gpu_id, n.gpu_id), n.simulated) AS whole,
               CASE WHEN n.parent_gpu_id IS NOT NULL THEN gpuyard_store.capacity(n.gpu_id, since, until) END AS slice_bytes
        FROM gpuyard_store.gpu_names(from_files) n
    ), holdings AS MATERIALIZED (
        SELECT h.key, gpuyard_store.gpu_key(h.gpu_id, h.simulated) AS gpu, hashtextextended(coalesce(h.workload, ''), 0) AS owner,
               h.workload, h.user_name, gpuyard_store.is_display(h.program) AS display
        FROM gpuyard_store.holdings h
        WHERE h.imported = from_files AND h.last_seen >= since AND h.first_seen < until + interval '5 minutes'
    ), grants AS MATERIALIZED (
        SELECT p.gpu, p.whole, hashtextextended(coalesce(g.workload, ''), 0) AS owner, g.workload, g.user_name, g.grant_bytes,
               g.time AS starts, g.ends
        FROM (SELECT e.time, e.action, e.gpu_ids, e.workload, e.user_name, e.grant_bytes,
                     min(e.time) FILTER (WHERE e.action <> 'granted') OVER (
                         PARTITION BY e.grant_id ORDER BY e.time DESC RANGE UNBOUNDED PRECEDING) AS ends
              FROM gpuyard_store.grants e WHERE NOT from_files AND e.time < until AND e.action IN ('granted', 'released', 'expired')) g
        CROSS JOIN unnest(g.gpu_ids) AS granted (gpu_id) JOIN places p ON p.gpu_id = granted.gpu_id
        WHERE g.action = 'granted' AND (g.ends IS NULL OR g.ends >= since)
    ), signs AS (
        SELECT s.time, h.gpu, h.owner, h.display, true AS runs, false AS allocated, NULL::bigint AS granted, s.utilization_percent AS percent, s.memory_used_bytes AS memory
        FROM gpuyard_store.process_samples_live s JOIN holdings h ON h.key = s.holding
        WHERE NOT from_files AND s.time >= since AND s.time < until AND (holding_keys IS NULL OR s.holding = ANY (holding_keys))
        UNION ALL
        -- Two logs do not tick together, so an imported process counts at each tick within its interval.
        -- Both sides are put in 8-second slots to give the join an equality.
        SELECT t.time, h.gpu, h.owner, h.display, true, false, NULL, s.utilization_percent, s.memory_used_bytes
        FROM (SELECT *, generate_series(floor((date_part('epoch', i.time) - least(greatest(i.interval_ms, 1), 3600000) / 1000.0::float8) / 8)::bigint,
                                        floor(date_part('epoch', i.time) / 8)::bigint) AS slot
              FROM gpuyard_store.process_samples_imported i
              WHERE from_files AND i.time >= since AND i.time < until + interval '5 minutes'
                AND (holding_keys IS NULL OR i.holding = ANY (holding_keys))) s
        JOIN holdings h ON h.key = s.holding
        JOIN ticks t ON t.gpu = h.gpu AND floor(date_part('epoch', t.time) / 8)::bigint = s.slot
                    AND t.time <= s.time AND t.time > s.time - greatest(s.interval_ms, 1) * interval '1 ms'
        UNION ALL
        SELECT s.time, h.gpu, h.owner, false, false, true, NULL, NULL, NULL
        FROM gpuyard_store.allocation_samples s JOIN holdings h ON h.key = s.holding
        WHERE s.imported = from_files AND s.time >= since AND s.time < until AND (holding_keys IS NULL OR s.holding = ANY (holding_keys))
        UNION ALL
        SELECT t.time, g.gpu, g.owner, false, false, false, g.grant_bytes, NULL, NULL
        FROM grants g JOIN ticks t ON t.gpu = g.whole AND t.time > g.starts AND (g.ends IS NULL OR t.time <= g.ends)
    ), owners AS (
        SELECT p.whole, s.time, s.gpu, s.owner, max(p.slice_bytes) AS slice_bytes, bool_and(s.display) AS display, bool_or(s.runs) AS runs,
               bool_or(s.allocated) AS allocated, max(s.granted) AS granted, sum(s.percent) AS percent, sum(s.memory::float8) AS memory
        FROM signs s JOIN places p ON p.gpu = s.gpu
        GROUP BY 1, 2, 3, 4
    ), claims AS (
        -- A claim is the part of the whole GPU that an owner's place takes, over the owners in that place.
        SELECT o.*, CASE WHEN o.display THEN 0 ELSE 1::float8 / count(*) FILTER (WHERE NOT o.display) OVER (PARTITION BY o.whole, o.time, o.gpu) END AS part
        FROM owners o
    ), company AS (
        SELECT c.*, count(*) OVER tick AS owners, bool_or(c.runs AND NOT c.display) OVER tick AS others_run,
               sum(c.part) FILTER (WHERE c.slice_bytes IS NULL) OVER tick AS whole_parts, sum(c.part * c.slice_bytes) OVER tick AS sliced_bytes,
               sum(c.percent) OVER tick AS reported,
               count(*) FILTER (WHERE c.runs AND c.percent IS NULL AND NOT c.display) OVER tick AS unreported,
               count(*) FILTER (WHERE c.runs AND NOT c.display) OVER tick AS running, count(*) FILTER (WHERE NOT c.display) OVER tick AS holders
        FROM claims c WINDOW tick AS (PARTITION BY c.whole, c.time)
    ), split AS (
        SELECT t.time, t.ms, t.ms / 1000::float8 AS seconds, t.span, t.watts, c.gpu, c.owner, c.display,
               coalesce(c.slice_bytes, t.capacity) AS capacity,
               coalesce(c.granted, CASE WHEN c.allocated THEN coalesce(c.slice_bytes, t.capacity) END) AS asked,
               CASE WHEN c.sliced_bytes IS NULL THEN c.part
                    ELSE c.part * coalesce(c.slice_bytes, t.capacity, 0)
                         / greatest(t.capacity, c.sliced_bytes + coalesce(c.whole_parts * t.capacity, 0), 1) END AS share,
               CASE WHEN t.percent IS NULL THEN c.percent * 100 / greatest(c.reported, 100)
                    WHEN c.display THEN coalesce(c.percent * least(t.percent / nullif(c.reported, 0), 1), 0)
                    WHEN NOT c.others_run THEN greatest(t.percent - coalesce(c.reported, 0), 0) / c.holders
                    WHEN NOT c.runs THEN 0
                    WHEN c.percent IS NULL THEN greatest(t.percent - coalesce(c.reported, 0), 0) / c.unreported
                    WHEN c.unreported > 0 THEN coalesce(c.percent * least(t.percent / nullif(c.reported, 0), 1), 0)
                    WHEN c.reported > 0 THEN c.percent * t.percent / c.reported
                    ELSE t.percent / c.running END AS percent,
               -- An even split is no evidence that one of several owners was idle.
               c.percent IS NULL AND (c.runs AND c.unreported > 1 OR NOT c.others_run AND c.holders > 1)
                   AND t.percent - coalesce(c.reported, 0) >= idle_percent AS guessed,
               CASE WHEN c.memory IS NOT NULL THEN c.memory WHEN c.owners = 1 AND c.slice_bytes IS NULL THEN t.memory
                    WHEN NOT c.runs AND c.others_run THEN 0 END AS memory
        FROM company c JOIN ticks t ON t.gpu = c.whole AND t.time = c.time
        OFFSET 0 -- computes each column once
    ), sums AS (
        SELECT gpuyard_store.bin(step, s.time) AS hour, s.gpu, s.owner, max(s.ms) AS interval_ms, sum(s.seconds * s.share) AS held_seconds,
               sum(s.seconds * s.share) FILTER (WHERE s.percent IS NOT NULL) AS known, sum(s.seconds * s.percent) / 100 AS used,
               sum(s.seconds) FILTER (WHERE s.memory IS NOT NULL) AS memory_known, sum(s.seconds * s.memory) AS memory,
               sum(s.seconds * s.share * s.watts) AS energy, max(s.percent) AS peak_percent, max(s.memory)::bigint AS peak_memory,
               max(s.asked) AS asked, max(s.capacity) AS capacity, range_agg(s.span) AS held,
               gpuyard_store.close_gaps(range_agg(s.span) FILTER (WHERE i.idle), max(s.ms)) AS idle, sum(s.seconds) FILTER (WHERE i.idle) AS idle_seconds,
               sum(s.seconds * s.share) FILTER (WHERE i.idle) / nullif(sum(s.seconds) FILTER (WHERE i.idle), 0) AS idle_share
        FROM split s, LATERAL (SELECT s.percent < idle_percent AND NOT s.display AND s.guessed IS NOT TRUE AS idle) i
        GROUP BY 1, 2, 3
    ), names AS (
        SELECT n.gpu, n.owner, max(n.workload) AS workload, max(n.user_name) AS user_name
        FROM (SELECT h.gpu, h.owner, h.workload, h.user_name FROM holdings h UNION ALL SELECT g.gpu, g.owner, g.workload, g.user_name FROM grants g) n
        GROUP BY 1, 2
    )
    SELECT s.hour, from_files, false, p.simulated, s.interval_ms, s.held_seconds, s.known, s.used, s.memory_known, s.memory, s.energy,
           s.peak_percent, s.peak_memory, s.asked, s.capacity, s.idle_share, p.node, p.gpu_id, p.whole_gpu_id, w.gpu_name, n.workload, n.user_name,
           gpuyard_store.close_gaps(s.held, s.interval_ms),
           (SELECT range_agg(spell) FROM unnest(s.idle) spell
            WHERE upper(spell) - lower(spell) >= shortest_idle OR lower(spell) = lower(s.held) OR upper(spell) = upper(s.held)),
           s.idle_seconds, s.idle
    FROM sums s JOIN names n ON n.gpu = s.gpu AND n.owner = s.owner JOIN places p ON p.gpu = s.gpu JOIN places w ON w.gpu = p.whole;
END $$;
-- +goose StatementEnd

-- progress says how much of an hour's rollups still holds: all before summed, except on the late GPUs,
-- whose nodes have since been given a sample or a grant from before it.
-- +goose StatementBegin
CREATE FUNCTION gpuyard_store.progress(hour timestamptz, imported boolean, OUT summed timestamptz, OUT late text[])
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
#variable_conflict use_variable
BEGIN
    summed := coalesce((SELECT w.summed FROM gpuyard_store.watermarks w WHERE w.hour = hour AND NOT imported AND NOT EXISTS (
        SELECT FROM gpuyard_store.dirty_hours m WHERE m.hour = hour AND NOT m.imported AND m.nodes IS NULL)), hour);
    late := ARRAY(
        SELECT DISTINCT unnest(ARRAY[d.gpu_id, coalesce(d.parent_gpu_id, d.gpu_id)]) FROM gpuyard_store.devices d
        WHERE summed > hour AND d.node = ANY (ARRAY(
            SELECT DISTINCT changed.node FROM gpuyard_store.dirty_hours m, unnest(m.nodes, m.earliest) AS changed (node, time)
            WHERE m.hour = hour AND NOT m.imported AND changed.time < summed)));
END $$;
-- +goose StatementEnd

CREATE AGGREGATE gpuyard_store.unite(tstzmultirange) (SFUNC = multirange_union, STYPE = tstzmultirange);

CREATE FUNCTION gpuyard_store.among(gpu_ids text[], wanted text[]) RETURNS text[]
LANGUAGE sql IMMUTABLE RETURN CASE WHEN wanted IS NULL THEN gpu_ids ELSE ARRAY(SELECT unnest(gpu_ids) INTERSECT SELECT unnest(wanted)) END;

-- The two functions that resume an hour return what summing it from its start to until would. They add the raw
-- samples from summed on to its rollups, and sum only the late GPUs from the start. Reports and refreshes both use them.
-- +goose StatementBegin
CREATE FUNCTION gpuyard_store.resume_gpus(hour timestamptz, from_files boolean, summed timestamptz, until timestamptz, late text[], gpu_ids text[])
RETURNS SETOF gpuyard_store.gpu_hours LANGUAGE plpgsql STABLE SECURITY DEFINER ROWS 100
SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_custom_plan SET jit = off SET work_mem = '64MB' AS $$
#variable_conflict use_variable
BEGIN
    IF summed = hour THEN
        RETURN QUERY SELECT * FROM gpuyard_store.sum_gpus(hour, until, from_files, '1 hour', gpu_ids);
        RETURN;
    END IF;
    RETURN QUERY SELECT * FROM gpuyard_store.sum_gpus(hour, until, false, '1 hour', gpuyard_store.among(late, gpu_ids)) WHERE late <> '{}';
    RETURN QUERY
    SELECT hour, false, false, g.simulated, sum(g.samples)::bigint, max(g.interval_ms), sum(g.measured_seconds), sum(g.known_seconds),
           sum(g.used_seconds), sum(g.memory_seconds), sum(g.memory_byte_seconds), sum(g.power_seconds), sum(g.energy_joules),
           sum(g.heat_seconds), sum(g.celsius_seconds), sum(g.throttled_seconds), sum(g.lost_seconds),
           max(g.peak_percent), max(g.peak_memory_bytes), max(g.memory_total_bytes), max(g.peak_celsius),
           max(g.node), g.gpu_id, max(g.parent_gpu_id), max(g.gpu_name), gpuyard_store.close_gaps(gpuyard_store.unite(g.covered), max(g.interval_ms))
    FROM (SELECT * FROM gpuyard_store.gpu_hours r
          WHERE r.hour = hour AND NOT r.imported AND NOT r.sealed AND (gpu_ids IS NULL OR coalesce(r.parent_gpu_id, r.gpu_id) = ANY (gpu_ids))
          UNION ALL
          SELECT * FROM gpuyard_store.sum_gpus(summed, until, false, '1 hour', gpu_ids, resumes => true) WHERE summed < until) g
    WHERE coalesce(g.parent_gpu_id, g.gpu_id) <> ALL (late)
    GROUP BY g.gpu_id, g.simulated;
END $$;
-- +goose StatementEnd

-- +goose StatementBegin
CREATE FUNCTION gpuyard_store.resume_owners(hour timestamptz, from_files boolean, summed timestamptz, until timestamptz, late text[], gpu_ids text[])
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
-- +goose StatementEnd

-- refresh_hour makes an hour's rollups count its samples before until.
-- +goose StatementBegin
CREATE FUNCTION gpuyard_store.refresh_hour(hour timestamptz, imported boolean, summed timestamptz, until timestamptz, late text[])
RETURNS void LANGUAGE plpgsql SET plan_cache_mode = force_custom_plan AS $$
#variable_conflict use_variable
DECLARE
    changed text[] := CASE WHEN summed > hour AND summed = until THEN late END; -- null for all
BEGIN
    IF changed = '{}' THEN
        RETURN;
    END IF;
    -- One statement, so that both rollups see the same samples, and the rows that they replace.
    WITH old_gpus AS (
        DELETE FROM gpuyard_store.gpu_hours g
        WHERE g.hour = hour AND g.imported = imported AND NOT g.sealed AND (changed IS NULL OR coalesce(g.parent_gpu_id, g.gpu_id) = ANY (changed))
    ), old_owners AS (
        DELETE FROM gpuyard_store.owner_hours o
        WHERE o.hour = hour AND o.imported = imported AND NOT o.sealed AND (changed IS NULL OR o.whole_gpu_id = ANY (changed))
    ), gpus AS (
        INSERT INTO gpuyard_store.gpu_hours SELECT * FROM gpuyard_store.resume_gpus(hour, imported, summed, until, late, changed)
    )
    INSERT INTO gpuyard_store.owner_hours SELECT * FROM gpuyard_store.resume_owners(hour, imported, summed, until, late, changed);

    -- An import yields to live samples of the same GPU, which have just changed.
    IF NOT imported AND EXISTS (
        SELECT FROM gpuyard_store.gpu_hours file JOIN gpuyard_store.gpu_hours live USING (gpu_id)
        WHERE file.hour = hour AND live.hour = hour AND file.imported AND NOT file.sealed AND NOT live.imported AND file.covered && live.covered
    ) THEN
        PERFORM gpuyard_store.refresh_hour(hour, true, hour, hour + interval '1 hour', '{}');
    END IF;
END $$;
-- +goose StatementEnd

-- advance_hour takes an hour's marks, and rolls it up as far as more samples are unlikely to come. A wrong
-- guess at that costs time and never changes an answer. quiet says that nothing has been written to it of late.
--
-- It cannot miss a sample. A mark commits with its samples, and they are read after the marks are
-- deleted, so those of every deleted mark are seen. A later mark stays for next time.
-- +goose StatementBegin
CREATE FUNCTION gpuyard_store.advance_hour(hour timestamptz, imported boolean, clock timestamptz, quiet boolean)
RETURNS void LANGUAGE plpgsql SET plan_cache_mode = force_custom_plan AS $$
#variable_conflict use_variable
DECLARE
    ends timestamptz := hour + interval '1 hour';
    summed timestamptz;
    late text[];
    marked boolean;
    fleet_time timestamptz; -- how far the median node has come, which neither a few wrong clocks nor a backlog misleads
    until timestamptz;
BEGIN
    -- progress reads in this statement's snapshot, so it sees exactly the marks that are taken.
    WITH taken AS (DELETE FROM gpuyard_store.dirty_hours m WHERE m.hour = hour AND m.imported = imported RETURNING m.nodes, m.earliest)
    SELECT p.summed, p.late, EXISTS (SELECT FROM taken), (
        SELECT percentile_disc(0.5) WITHIN GROUP (ORDER BY n.time)
        FROM (SELECT max(c.time) AS time FROM taken t, unnest(t.nodes, t.earliest) AS c (node, time) GROUP BY c.node) n)
    INTO summed, late, marked, fleet_time FROM gpuyard_store.progress(hour, imported) p;
    IF NOT marked THEN
        RETURN;
    END IF;
    -- A fast clock had this hour rolled up before it began. All who keep time would be late for the whole of it.
    IF hour <= clock AND clock < summed THEN
        summed := hour;
        late := '{}';
    END IF;

    IF imported OR clock < hour OR quiet AND clock >= ends THEN
        until := ends;
    ELSIF quiet THEN
        until := (SELECT s.time + interval '1 microsecond' FROM gpuyard_store.gpu_samples_live s
                  WHERE s.time >= summed AND s.time < clock ORDER BY s.time DESC LIMIT 1);
    ELSE
        until := least(coalesce(fleet_time, summed), clock, ends) - interval '15 seconds';
    END IF;
    until := greatest(until, summed);
    PERFORM gpuyard_store.refresh_hour(hour, imported, summed, until, late);

    IF NOT imported THEN
        INSERT INTO gpuyard_store.watermarks VALUES (hour, until) ON CONFLICT ON CONSTRAINT watermarks_pkey DO UPDATE SET summed = until;
        INSERT INTO gpuyard_store.dirty_hours (hour, imported, nodes, earliest)
        SELECT hour, false, '{}', '{}' FROM gpuyard_store.gpu_samples_live s WHERE until < ends AND s.time >= until AND s.time < ends ORDER BY s.time LIMIT 1;
    END IF;
END $$;
-- +goose StatementEnd

-- The recorder calls seal_hours before it drops raw samples.
-- +goose StatementBegin
CREATE FUNCTION gpuyard_store.seal_hours(since timestamptz, until timestamptz, imported boolean) RETURNS void LANGUAGE sql AS $$
    UPDATE gpuyard_store.gpu_hours g SET sealed = true WHERE g.hour >= since AND g.hour < until AND g.imported = $3 AND NOT g.sealed;
    UPDATE gpuyard_store.owner_hours o SET sealed = true, all_idle = NULL WHERE o.hour >= since AND o.hour < until AND o.imported = $3 AND NOT o.sealed;
$$;
-- +goose StatementEnd

-- A grant that is recorded after its samples changes who held the GPU from then on. Hours that are
-- already marked are marked again, because a refresh may be reading them now.
-- +goose StatementBegin
CREATE FUNCTION gpuyard_store.mark_granted_hours() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    since timestamptz;
    granted text[];
    changed text[];
    times timestamptz[];
BEGIN
    SELECT min(a.time) - interval '1 hour', array_agg(DISTINCT gpu_id) INTO since, granted
    FROM added a, unnest(a.gpu_ids) gpu_id WHERE a.action IN ('granted', 'released', 'expired');
    SELECT array_agg(n.node), array_agg(n.time) INTO changed, times
    FROM (SELECT place.node, min(a.time) AS time
          FROM added a, LATERAL (SELECT a.node UNION SELECT d.node FROM gpuyard_store.devices d WHERE d.gpu_id = ANY (a.gpu_ids)) place
          WHERE a.action IN ('granted', 'released', 'expired') GROUP BY 1) n;
    INSERT INTO gpuyard_store.dirty_hours (hour, imported, nodes, earliest)
    SELECT h.hour, false, changed, times FROM (
        SELECT hour FROM gpuyard_store.gpu_hours WHERE gpu_id = ANY (granted) AND hour > since AND NOT imported AND NOT sealed
        UNION
        SELECT hour FROM gpuyard_store.dirty_hours WHERE hour > since AND NOT imported) h;
    RETURN NULL;
END $$;
-- +goose StatementEnd
CREATE TRIGGER mark_granted_hours AFTER INSERT ON gpuyard_store.grants REFERENCING NEW TABLE AS added
FOR EACH STATEMENT EXECUTE FUNCTION gpuyard_store.mark_granted_hours();

-- Samples from before this migration have no rollups yet.
INSERT INTO gpuyard_store.dirty_hours (hour, imported)
SELECT gpuyard_store.bin('1 hour', time), imported FROM gpuyard_store.gpu_samples
UNION
SELECT gpuyard_store.bin('1 hour', time), true FROM gpuyard_store.process_samples_imported;
