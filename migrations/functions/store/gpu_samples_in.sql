-- gpu_samples_in returns the imported or the live samples of a range, for some devices, or with null for all.
--
-- It narrows the blocks and the layouts each by itself, so that a hash join reads no more of either than it needs.
CREATE OR REPLACE FUNCTION gpuyard_store.gpu_samples_in(since timestamptz, until timestamptz, from_files boolean, device_keys bigint[])
RETURNS SETOF gpuyard_store.gpu_rows
LANGUAGE sql STABLE
AS $$
SELECT *
FROM gpuyard_store.gpu_rows s
WHERE s.imported = from_files
  AND s.time >= since
  AND s.time < until
  AND s.layout_starts >= gpuyard_store.bin('6 hours', since) -- the span of a GPUs' layout
  AND s.layout_starts < until
  AND (
      device_keys IS NULL
      OR s.device = ANY (device_keys)
         -- A sample that awaits its upgrade has its device for a layout.
         AND s.layout = ANY (device_keys || ARRAY(
             SELECT DISTINCT l.layout
             FROM gpuyard_store.gpu_layouts l
             WHERE l.device = ANY (device_keys)
               AND l.starts >= gpuyard_store.bin('6 hours', since)
               AND l.starts < until
         ))
  )
$$;
