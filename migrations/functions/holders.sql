CREATE OR REPLACE FUNCTION gpuyard.holders(
    since   timestamptz,
    until   timestamptz,
    of_gpu  text DEFAULT NULL,
    of_node text DEFAULT NULL
)
RETURNS TABLE (
    workload            text,
    user_name           text,
    allocated_gpu_hours double precision,
    used_gpu_hours      double precision,
    utilization_percent double precision,
    peak_memory_bytes   bigint,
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
    -- A slice's share depends on the rest of its GPU, so whole GPUs are read.
    whole_gpu_ids text[] := ARRAY(
        SELECT coalesce(d.parent_gpu_id, d.gpu_id)
        FROM gpuyard_store.devices d
        WHERE d.gpu_id = of_gpu
           OR (of_gpu IS NULL AND d.node = of_node)
    );
BEGIN
    PERFORM gpuyard_store.require_range(since, until);
    PERFORM gpuyard_store.require(
        coalesce(of_gpu, of_node) IS NOT NULL,
        'holders needs of_gpu or of_node; usage covers the whole fleet'
    );

    RETURN QUERY
    SELECT
        o.workload,
        max(o.user_name) AS user_name,
        sum(o.held_seconds) / 3600 AS allocated_gpu_hours,
        sum(o.used_seconds) / 3600 AS used_gpu_hours,
        CASE
            WHEN sum(o.known_seconds) > 1e-3 THEN 100 * sum(o.used_seconds) / sum(o.known_seconds)
        END AS utilization_percent,
        max(o.peak_memory_bytes) AS peak_memory_bytes,
        o.simulated
    FROM gpuyard_store.owner_pieces(since, until, '1 hour', whole_gpu_ids) o
    WHERE of_gpu IS NULL
       OR of_gpu IN (o.gpu_id, o.whole_gpu_id)
    GROUP BY o.workload, o.simulated
    ORDER BY o.simulated, round(sum(o.held_seconds)) DESC NULLS LAST, o.workload;
END $$;

COMMENT ON FUNCTION gpuyard.holders IS
    'The owners of one GPU or one node, largest first, with their time as usage counts it. It reads only those '
    'GPUs'' samples, so it stays quick on a large fleet.';
