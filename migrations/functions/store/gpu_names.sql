CREATE OR REPLACE FUNCTION gpuyard_store.gpu_names(from_files boolean)
RETURNS TABLE (gpu bigint, gpu_id text, simulated boolean, node text, parent_gpu_id text, gpu_name text)
LANGUAGE sql STABLE AS $$
SELECT gpuyard_store.gpu_key(n.gpu_id, n.simulated), n.gpu_id, n.simulated, max(n.node), max(n.parent_gpu_id), max(n.gpu_name)
FROM (SELECT gpu_id, simulated, node, parent_gpu_id, gpu_name FROM gpuyard_store.devices
      UNION ALL
      SELECT gpu_id, simulated, node, parent_gpu_id, NULL FROM gpuyard_store.holdings WHERE from_files AND imported) n
GROUP BY n.gpu_id, n.simulated$$;
