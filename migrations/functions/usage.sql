CREATE OR REPLACE FUNCTION gpuyard.usage(since timestamptz DEFAULT now() - interval '7 days', until timestamptz DEFAULT now(), group_by text DEFAULT 'workload')
RETURNS TABLE (name text, gpu_hours double precision, allocated_gpu_hours double precision, used_gpu_hours double precision,
               utilization_percent double precision, memory_gib_hours double precision, peak_memory_bytes bigint,
               energy_kwh double precision, cost double precision, unused_cost double precision, simulated boolean)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_custom_plan SET jit = off SET work_mem = '64MB' AS $$
#variable_conflict use_column
DECLARE
    by_place boolean := group_by IN ('node', 'gpu', 'model');
    label text := substring(group_by FROM '^label:(.+)$') || '=';
BEGIN
    PERFORM gpuyard_store.require_range(since, until);
    PERFORM gpuyard_store.require(by_place OR label IS NOT NULL OR group_by IN ('workload', 'scope', 'user'),
        format('usage cannot be grouped by %L: give workload, scope, user, label:KEY, node, gpu or model', group_by));
    RETURN QUERY
    WITH gpus AS (
        SELECT g.gpu_id, g.simulated, g.node, g.gpu_name, bool_and(g.imported) AS imported, sum(g.measured_seconds) AS seconds,
               sum(g.known_seconds) AS known, sum(g.used_seconds) AS used, sum(g.memory_byte_seconds) AS memory,
               max(g.peak_memory_bytes) AS peak, sum(g.energy_joules) AS energy
        FROM gpuyard_store.gpu_pieces(since, until, '1 hour', NULL) g WHERE g.parent_gpu_id IS NULL
        GROUP BY 1, 2, 3, 4
    ), owners AS (
        SELECT o.whole_gpu_id AS gpu_id, o.simulated, o.gpu_name, o.workload, o.user_name, sum(o.held_seconds) AS seconds,
               sum(o.known_seconds) AS known, sum(o.used_seconds) AS used, sum(o.memory_byte_seconds) AS memory,
               max(o.peak_memory_bytes) AS peak, sum(o.energy_joules) AS energy
        FROM gpuyard_store.owner_pieces(since, until, '1 hour', NULL) o
        GROUP BY 1, 2, 3, 4, 5
    ), taken AS (
        SELECT o.gpu_id, o.simulated, coalesce(o.gpu_name, '') AS gpu_name, sum(o.seconds) AS seconds, sum(o.known) AS known, sum(o.used) AS used,
               sum(o.memory) AS memory, sum(o.energy) AS energy
        FROM owners o GROUP BY 1, 2, 3
    ), labels AS (
        SELECT w.workload, w.simulated, min(substr(l, length(label) + 1)) AS value
        FROM gpuyard.workloads w, unnest(w.labels) l WHERE label IS NOT NULL AND starts_with(l, label) GROUP BY 1, 2
    ), parts AS (
        SELECT CASE group_by WHEN 'workload' THEN o.workload WHEN 'user' THEN o.user_name
                             WHEN 'scope' THEN substring(o.workload FROM '^[^:]*:([^/]*)/') ELSE l.value END AS name,
               false AS rest, o.simulated, o.gpu_name, o.seconds, o.seconds AS held, o.known, o.used, o.memory, o.peak, o.energy
        FROM owners o LEFT JOIN labels l USING (workload, simulated) WHERE NOT by_place
        UNION ALL
        -- A whole GPU, or what its owners left of it. A log of GPUs alone does not say whether anyone held them.
        SELECT CASE group_by WHEN 'node' THEN g.node WHEN 'gpu' THEN g.gpu_id WHEN 'model' THEN g.gpu_name ELSE '(no owner)' END,
               NOT by_place, g.simulated, g.gpu_name, gpuyard_store.rest(g.seconds, t.seconds * less),
               CASE WHEN t.seconds IS NOT NULL THEN t.seconds * (1 - less) WHEN NOT g.imported THEN 0 END,
               gpuyard_store.rest(g.known, t.known * less), gpuyard_store.rest(g.used, t.used * less),
               gpuyard_store.rest(g.memory, t.memory * less), CASE WHEN by_place OR t.seconds IS NULL THEN g.peak END,
               gpuyard_store.rest(g.energy, t.energy * less)
        FROM gpus g LEFT JOIN taken t ON (t.gpu_id, t.simulated, t.gpu_name) = (g.gpu_id, g.simulated, coalesce(g.gpu_name, '')),
             LATERAL (SELECT (NOT by_place)::int AS less) l
    ), priced AS MATERIALIZED (
        SELECT m.gpu_name, gpuyard.price(m.gpu_name) AS price FROM (SELECT DISTINCT coalesce(p.gpu_name, '') AS gpu_name FROM parts p) m
    )
    SELECT p.name, sum(p.seconds) / 3600, sum(p.held) / 3600, sum(p.used) / 3600,
           CASE WHEN sum(p.known) > 1e-3 THEN 100 * sum(p.used) / sum(p.known) END,
           sum(p.memory) / 3600 / 2 ^ 30, max(p.peak), sum(p.energy) / 3.6e6,
           CASE WHEN bool_and(c.price IS NOT NULL OR p.seconds < 1e-3) THEN sum(p.seconds * c.price) / 3600 END,
           CASE WHEN bool_and(c.price IS NOT NULL OR p.seconds < 1e-3) AND sum((p.known - p.used) * c.price) IS NOT NULL
                THEN greatest(sum((p.known - p.used) * c.price), 0) / 3600 END,
           p.simulated
    FROM parts p JOIN priced c ON c.gpu_name = coalesce(p.gpu_name, '')
    GROUP BY p.name, p.rest, p.simulated
    HAVING NOT p.rest OR sum(p.seconds) > 1e-3
    ORDER BY p.simulated, p.rest, round(sum(p.seconds)) DESC, p.name;
END $$;

COMMENT ON FUNCTION gpuyard.usage IS 'GPU-hours allocated and used, with memory, energy and cost. group_by is workload, scope, user, label:KEY, node, gpu or model. gpu_hours and cost add up to the whole fleet''s measured time in every grouping: among owners, the row (no owner) holds what nobody held. Cost is null while one of a row''s models has no price; unused_cost is the part that did no work.';
