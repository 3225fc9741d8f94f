-- capacity is a slice's memory at its first sample in a range.
CREATE OR REPLACE FUNCTION gpuyard_store.capacity(gpu text, since timestamptz, until timestamptz)
RETURNS bigint
LANGUAGE sql STABLE
AS $$
SELECT max(first_sample.memory_total_bytes)
FROM gpuyard_store.devices d
CROSS JOIN LATERAL (
    SELECT s.memory_total_bytes
    FROM gpuyard_store.device_samples(d.key, since, until) s
    WHERE s.memory_total_bytes > 0
    ORDER BY s.time
    LIMIT 1
) first_sample
WHERE d.gpu_id = gpu
$$;
