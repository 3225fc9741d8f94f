-- owner_samples_in is gpu_samples_in for processes and allocations, by their holdings.
CREATE OR REPLACE FUNCTION gpuyard_store.owner_samples_in(since timestamptz, until timestamptz, from_files boolean, holding_keys bigint[])
RETURNS SETOF gpuyard_store.owner_rows
LANGUAGE sql STABLE
AS $$
SELECT *
FROM gpuyard_store.owner_rows s
WHERE s.imported = from_files
  AND s.time >= since
  AND s.time < until
  AND s.layout_starts >= gpuyard_store.bin('1 hour', since) -- the span of an owners' layout
  AND s.layout_starts < until
  AND (
      holding_keys IS NULL
      OR s.holding = ANY (holding_keys)
         AND s.layout = ANY (holding_keys || ARRAY(
             SELECT DISTINCT l.layout
             FROM gpuyard_store.owner_layouts l
             WHERE l.holding = ANY (holding_keys)
               AND l.starts >= gpuyard_store.bin('1 hour', since)
               AND l.starts < until
         ))
  )
$$;
