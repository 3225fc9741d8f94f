-- Every grouping adds up to the fleet's measured time. A grouping by place (node, gpu or model) counts
-- whole GPUs. A grouping by owner counts each owner's share, and what they left goes to the row (no owner).
-- A sum under 1e-3 seconds is a rounding error, and counts as none.
CREATE OR REPLACE FUNCTION gpuyard.usage(
    since    timestamptz DEFAULT now() - interval '7 days',
    until    timestamptz DEFAULT now(),
    group_by text DEFAULT 'workload'
)
RETURNS TABLE (
    name                text,
    gpu_hours           double precision,
    allocated_gpu_hours double precision,
    used_gpu_hours      double precision,
    utilization_percent double precision,
    memory_gib_hours    double precision,
    peak_memory_bytes   bigint,
    energy_kwh          double precision,
    cost                double precision,
    unused_cost         double precision,
    simulated           boolean
)
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
SET plan_cache_mode = force_custom_plan
SET jit = off
SET work_mem = '64MB'
AS $$
#variable_conflict use_column
DECLARE
    by_place     boolean := group_by IN ('node', 'gpu', 'model');
    label_prefix text := substring(group_by FROM '^label:(.+)$') || '='; -- null unless it groups by a label
    -- 1 if the owners have rows of their own, so that their sums are taken off their GPU's, and else 0.
    owners_apart integer := (NOT by_place)::int;
BEGIN
    PERFORM gpuyard_store.require_range(since, until);
    PERFORM gpuyard_store.require(
        by_place OR label_prefix IS NOT NULL OR group_by IN ('workload', 'scope', 'user'),
        format('usage cannot be grouped by %L: give workload, scope, user, label:KEY, node, gpu or model', group_by)
    );

    RETURN QUERY
    -- Slices are left out, since their whole GPU counts them already.
    WITH gpus AS (
        SELECT
            g.gpu_id,
            g.simulated,
            g.node,
            g.gpu_name,
            bool_and(g.imported) AS imported,
            sum(g.measured_seconds) AS seconds,
            sum(g.known_seconds) AS known,
            sum(g.used_seconds) AS used,
            sum(g.memory_byte_seconds) AS memory,
            max(g.peak_memory_bytes) AS peak,
            sum(g.energy_joules) AS energy
        FROM gpuyard_store.gpu_pieces(since, until, '1 hour', NULL) g
        WHERE g.parent_gpu_id IS NULL
        GROUP BY g.gpu_id, g.simulated, g.node, g.gpu_name
    ),

    owners AS (
        SELECT
            o.whole_gpu_id AS gpu_id,
            o.simulated,
            o.gpu_name,
            o.workload,
            o.user_name,
            sum(o.held_seconds) AS seconds,
            sum(o.known_seconds) AS known,
            sum(o.used_seconds) AS used,
            sum(o.memory_byte_seconds) AS memory,
            max(o.peak_memory_bytes) AS peak,
            sum(o.energy_joules) AS energy
        FROM gpuyard_store.owner_pieces(since, until, '1 hour', NULL) o
        GROUP BY o.whole_gpu_id, o.simulated, o.gpu_name, o.workload, o.user_name
    ),

    -- What the owners of each GPU took of it together.
    taken AS (
        SELECT
            o.gpu_id,
            o.simulated,
            coalesce(o.gpu_name, '') AS gpu_name,
            sum(o.seconds) AS seconds,
            sum(o.known) AS known,
            sum(o.used) AS used,
            sum(o.memory) AS memory,
            sum(o.energy) AS energy
        FROM owners o
        GROUP BY o.gpu_id, o.simulated, coalesce(o.gpu_name, '')
    ),

    -- A workload's latest labels apply to all of its history.
    labels AS (
        SELECT
            w.workload,
            w.simulated,
            min(substr(label, length(label_prefix) + 1)) AS value
        FROM gpuyard.workloads w
        CROSS JOIN unnest(w.labels) label
        WHERE label_prefix IS NOT NULL
          AND starts_with(label, label_prefix)
        GROUP BY w.workload, w.simulated
    ),

    parts AS (
        -- An owner's share of a GPU.
        SELECT
            CASE group_by
                WHEN 'workload' THEN o.workload
                WHEN 'user' THEN o.user_name
                WHEN 'scope' THEN substring(o.workload FROM '^[^:]*:([^/]*)/')
                ELSE l.value
            END AS name,
            false AS unowned,
            o.simulated,
            o.gpu_name,
            o.seconds,
            o.seconds AS held,
            o.known,
            o.used,
            o.memory,
            o.peak,
            o.energy
        FROM owners o
        LEFT JOIN labels l USING (workload, simulated)
        WHERE NOT by_place

        UNION ALL

        -- A whole GPU, or what its owners left of it.
        SELECT
            CASE group_by
                WHEN 'node' THEN g.node
                WHEN 'gpu' THEN g.gpu_id
                WHEN 'model' THEN g.gpu_name
                ELSE '(no owner)'
            END AS name,
            NOT by_place AS unowned,
            g.simulated,
            g.gpu_name,
            gpuyard_store.rest(g.seconds, t.seconds * owners_apart) AS seconds,
            CASE
                WHEN t.seconds IS NOT NULL THEN t.seconds * (1 - owners_apart)
                -- An imported log of GPUs alone does not say whether anyone held them, so that stays null.
                WHEN NOT g.imported THEN 0
            END AS held,
            gpuyard_store.rest(g.known, t.known * owners_apart) AS known,
            gpuyard_store.rest(g.used, t.used * owners_apart) AS used,
            gpuyard_store.rest(g.memory, t.memory * owners_apart) AS memory,
            -- Peaks cannot be subtracted, so what owners left has none.
            CASE WHEN by_place OR t.seconds IS NULL THEN g.peak END AS peak,
            gpuyard_store.rest(g.energy, t.energy * owners_apart) AS energy
        FROM gpus g
        LEFT JOIN taken t
          ON t.gpu_id = g.gpu_id
         AND t.simulated = g.simulated
         AND t.gpu_name = coalesce(g.gpu_name, '')
    ),

    -- Each model's price is looked up once.
    models AS MATERIALIZED (
        SELECT n.gpu_name, gpuyard.price(n.gpu_name) AS price
        FROM (SELECT DISTINCT coalesce(p.gpu_name, '') AS gpu_name FROM parts p) n
    )

    SELECT
        p.name,
        sum(p.seconds) / 3600 AS gpu_hours,
        sum(p.held) / 3600 AS allocated_gpu_hours,
        sum(p.used) / 3600 AS used_gpu_hours,
        CASE WHEN sum(p.known) > 1e-3 THEN 100 * sum(p.used) / sum(p.known) END AS utilization_percent,
        sum(p.memory) / 3600 / 2 ^ 30 AS memory_gib_hours,
        max(p.peak) AS peak_memory_bytes,
        sum(p.energy) / 3.6e6 AS energy_kwh,
        -- A cost is unknown while any of the row's time is on a model with no price.
        CASE
            WHEN bool_and(m.price IS NOT NULL OR p.seconds < 1e-3)
                THEN sum(p.seconds * m.price) / 3600
        END AS cost,
        -- Only time with a known utilisation can be called unused.
        CASE
            WHEN bool_and(m.price IS NOT NULL OR p.seconds < 1e-3) AND sum((p.known - p.used) * m.price) IS NOT NULL
                THEN greatest(sum((p.known - p.used) * m.price), 0) / 3600
        END AS unused_cost,
        p.simulated
    FROM parts p
    JOIN models m ON m.gpu_name = coalesce(p.gpu_name, '')
    GROUP BY p.name, p.unowned, p.simulated
    HAVING NOT p.unowned OR sum(p.seconds) > 1e-3
    ORDER BY p.simulated, p.unowned, round(sum(p.seconds)) DESC, p.name;
END $$;

COMMENT ON FUNCTION gpuyard.usage IS
    'GPU-hours allocated and used, with memory, energy and cost. group_by is workload, scope, user, label:KEY, '
    'node, gpu or model. gpu_hours and cost add up to the whole fleet''s measured time in every grouping: among '
    'owners, the row (no owner) holds what nobody held. Cost is null while one of a row''s models has no price; '
    'unused_cost is the part that did no work.';
