-- gpu_names returns one row for each GPU or slice, with its gpu_key and its names.
-- With from_files it includes the GPUs that are known only from an imported log of processes.
CREATE OR REPLACE FUNCTION gpuyard_store.gpu_names(from_files boolean)
RETURNS TABLE (
    gpu           bigint,
    gpu_id        text,
    simulated     boolean,
    node          text,
    parent_gpu_id text,
    gpu_name      text
)
LANGUAGE sql STABLE
AS $$
WITH mentions AS (
    SELECT gpu_id, simulated, node, parent_gpu_id, gpu_name
    FROM gpuyard_store.devices
    UNION ALL
    SELECT gpu_id, simulated, node, parent_gpu_id, NULL
    FROM gpuyard_store.holdings
    WHERE from_files
      AND imported
)
SELECT
    gpuyard_store.gpu_key(m.gpu_id, m.simulated) AS gpu,
    m.gpu_id,
    m.simulated,
    max(m.node) AS node,
    max(m.parent_gpu_id) AS parent_gpu_id,
    max(m.gpu_name) AS gpu_name
FROM mentions m
GROUP BY m.gpu_id, m.simulated
$$;
