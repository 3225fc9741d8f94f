-- progress says how much of an hour's rollups still holds: all before summed, except on the late GPUs.
-- A GPU is late if its node has since been given a sample or a grant from before summed.
CREATE OR REPLACE FUNCTION gpuyard_store.progress(
    hour       timestamptz,
    imported   boolean,
    OUT summed timestamptz,
    OUT late   text[]
)
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
SET jit = off
AS $$
#variable_conflict use_variable
BEGIN
    -- Nothing holds of an imported hour, nor of one with a mark that names no nodes and so stands for all.
    summed := coalesce(
        (
            SELECT w.summed
            FROM gpuyard_store.watermarks w
            WHERE w.hour = hour
              AND NOT imported
              AND NOT EXISTS (
                  SELECT
                  FROM gpuyard_store.dirty_hours m
                  WHERE m.hour = hour
                    AND NOT m.imported
                    AND m.nodes IS NULL
              )
        ),
        hour
    );

    late := ARRAY(
        SELECT DISTINCT unnest(ARRAY[d.gpu_id, coalesce(d.parent_gpu_id, d.gpu_id)])
        FROM gpuyard_store.devices d
        WHERE summed > hour
          AND d.node = ANY (ARRAY(
              SELECT DISTINCT changed.node
              FROM gpuyard_store.dirty_hours m
              CROSS JOIN unnest(m.nodes, m.earliest) AS changed (node, time)
              WHERE m.hour = hour
                AND NOT m.imported
                AND changed.time < summed
          ))
    );
END $$;
