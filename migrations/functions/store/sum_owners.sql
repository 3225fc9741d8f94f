-- sum_owners splits each tick of a whole GPU among its owners: those with a process, a scheduler's
-- allocation or a grant on it or on one of its slices. docs/reports.md states the rules.
CREATE OR REPLACE FUNCTION gpuyard_store.sum_owners(since timestamptz, until timestamptz, from_files boolean, step interval, gpu_ids text[],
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
