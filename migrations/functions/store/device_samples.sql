-- device_samples returns one device's samples in a range. It probes the index for each of its layouts, whatever joins
-- the caller allows, and so suits a call for each of many devices.
CREATE OR REPLACE FUNCTION gpuyard_store.device_samples(device_key bigint, since timestamptz, until timestamptz)
RETURNS TABLE (
    "time"             timestamptz,
    memory_total_bytes bigint
)
LANGUAGE sql STABLE
AS $$
SELECT s.time, s.memory_total_bytes
FROM (
    SELECT DISTINCT l.layout
    FROM gpuyard_store.gpu_layouts l
    WHERE l.device = device_key
      AND l.starts >= gpuyard_store.bin('6 hours', since)
      AND l.starts < until
-- +upgrade Begin
    UNION ALL
    SELECT device_key
-- +upgrade End
) own
CROSS JOIN LATERAL (
    SELECT r.time, r.memory_total_bytes
    FROM gpuyard_store.gpu_rows r
    WHERE r.layout = own.layout
      AND r.device = device_key
      AND r.time >= since
      AND r.time < until
    OFFSET 0
) s
$$;
