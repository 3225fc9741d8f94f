CREATE OR REPLACE VIEW gpuyard.gpu_samples AS
SELECT
    time,
    node,
    gpu_id,
    vendor,
    device_index,
    utilization_percent,
    memory_used_bytes,
    memory_total_bytes,
    power_watts,
    temperature_celsius,
    interval_ms,
    health,
    allocated,
    gpu_name,
    parent_gpu_id,
    memory_copy_percent,
    sm_active_percent,
    tensor_active_percent,
    energy_joules,
    sm_clock_mhz,
    memory_clock_mhz,
    simulated,
    imported
FROM gpuyard_store.gpu_rows;

CALL gpuyard_store.describe_view(
    'gpu_samples',
    'One row for each GPU or MIG slice at each tick, in no order. What was not measured is null.',
    'time', 'When the readings were taken.',
    'utilization_percent', 'The share of the interval in which a kernel ran, from 0 to 100.',
    'memory_used_bytes', 'Memory in use, less what the driver reserves.',
    'memory_total_bytes', 'The GPU''s capacity.',
    'power_watts', 'The board''s draw.',
    'temperature_celsius', 'The die''s temperature.',
    'health', 'ok, throttled, faulty, stalled, lost or unmeasured. Null in an import.',
    'allocated', 'Whether a scheduler had given the GPU to an owner; allocation_samples says to whom. Null if '
        'unknown.',
    'memory_copy_percent', 'The share of time spent reading or writing memory.',
    'sm_active_percent', 'The share of multiprocessors that had work.',
    'tensor_active_percent', 'The share of time in which tensor cores worked.',
    'energy_joules', 'A counter of energy used, which restarts with the driver.',
    'sm_clock_mhz', 'The multiprocessors'' clock.',
    'memory_clock_mhz', 'The memory''s clock.'
);
