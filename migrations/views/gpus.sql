-- A GPU has several rows in devices if its index, name or driver ever changed.
-- The one with the latest sample stands for it.
CREATE OR REPLACE VIEW gpuyard.gpus AS
SELECT DISTINCT ON (d.gpu_id, d.node, d.simulated)
    d.node,
    d.gpu_id,
    d.vendor,
    d.device_index,
    -- A lost GPU reports no name, so it keeps an earlier one.
    coalesce(d.gpu_name, (SELECT max(o.gpu_name) FROM gpuyard_store.devices o WHERE o.gpu_id = d.gpu_id)) AS gpu_name,
    d.pci_address,
    d.parent_gpu_id,
    s.time AS last_seen,
    s.interval_ms,
    s.health,
    s.allocated,
    s.utilization_percent,
    s.memory_used_bytes,
    s.memory_total_bytes,
    s.power_watts,
    s.temperature_celsius,
    d.simulated,
    d.imported,
    d.driver_version,
    d.integrated,
    d.shared_memory
FROM gpuyard_store.devices d
LEFT JOIN LATERAL (
    -- The layouts come in the order of their index, so only the latest are probed.
    (
        SELECT time, interval_ms, health, allocated, utilization_percent, memory_used_bytes, memory_total_bytes,
            power_watts, temperature_celsius
        FROM gpuyard_store.latest_gpu_rows
        WHERE device = d.key
        ORDER BY layout_starts DESC, time DESC
        LIMIT 1
    )
-- +upgrade Begin
    UNION ALL
    (
        SELECT time, interval_ms, health, allocated, utilization_percent, memory_used_bytes, memory_total_bytes,
            power_watts, temperature_celsius
        FROM gpuyard_store.gpu_samples
        WHERE device = d.key
          AND imported = d.imported
          AND time <= now() + interval '5 minutes'
        ORDER BY time DESC
        LIMIT 1
    )
-- +upgrade End
) s ON true
ORDER BY d.gpu_id, d.node, d.simulated, s.time DESC NULLS LAST, d.key;

CALL gpuyard_store.describe_view(
    'gpus',
    'One row for each GPU or MIG slice ever seen, with its latest sample. Check last_seen before you trust a reading.',
    'pci_address', 'The GPU''s place on the bus.',
    'last_seen', 'The time of the latest sample, leaving out any dated over 5 minutes ahead. Null once its raw '
        'samples have expired.',
    'interval_ms', 'The time that the latest sample stands for.',
    'health', 'ok, throttled, faulty, stalled, lost or unmeasured, at the latest sample.',
    'allocated', 'Whether a scheduler had given the GPU to an owner at the latest sample. Null if unknown.',
    'utilization_percent', 'Utilisation at the latest sample, from 0 to 100.',
    'memory_used_bytes', 'Memory in use at the latest sample.',
    'memory_total_bytes', 'The GPU''s capacity at the latest sample.',
    'power_watts', 'The board''s draw at the latest sample.',
    'temperature_celsius', 'The die''s temperature at the latest sample.',
    'imported', 'True if the latest sample was read from a file.',
    'driver_version', 'The version of its driver at the latest sample. Null if unknown.',
    'integrated', 'True for the graphics of a processor, which take no work.',
    'shared_memory', 'True if it computes in the host''s memory.'
);
