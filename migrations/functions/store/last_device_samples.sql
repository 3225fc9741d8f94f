-- last_device_samples returns the time of a device's last sample in a range. During an upgrade it also returns that of
-- the last one that awaits it.
CREATE OR REPLACE FUNCTION gpuyard_store.last_device_samples(device_key bigint, since timestamptz, until timestamptz)
RETURNS TABLE ("time" timestamptz)
LANGUAGE sql STABLE
AS $$
(
    SELECT b.time
    FROM gpuyard_store.gpu_layouts l
    CROSS JOIN LATERAL (
        SELECT b.time
        FROM gpuyard_store.sample_blocks b
        WHERE b.gpu_layout = l.layout
          AND b.imported = l.imported
          AND b.packed = l.packed
          AND b.time >= greatest(l.starts, since)
          AND b.time < least(l.starts + interval '6 hours', until)
          AND get_bit(b.gpu_bits, l.present_at) <> 0
        ORDER BY b.time DESC
        LIMIT 1
    ) b
    WHERE l.device = device_key
      AND l.starts >= gpuyard_store.bin('6 hours', since)
      AND l.starts < until
    ORDER BY l.starts DESC, b.time DESC
    LIMIT 1
)
-- +upgrade Begin
UNION ALL
(
    SELECT s.time
    FROM gpuyard_store.gpu_samples s
    WHERE s.device = device_key
      AND s.time >= since
      AND s.time < until
    ORDER BY s.time DESC
    LIMIT 1
)
-- +upgrade End
$$;
