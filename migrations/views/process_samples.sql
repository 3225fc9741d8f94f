CREATE OR REPLACE VIEW gpuyard.process_samples AS
SELECT
    time,
    node,
    gpu_id,
    process_id,
    workload,
    user_name,
    memory_used_bytes,
    utilization_percent,
    interval_ms,
    program,
    grant_id,
    controller,
    labels,
    vendor,
    device_index,
    parent_gpu_id,
    simulated,
    imported
FROM gpuyard_store.owner_rows
WHERE process_id IS NOT NULL;

CALL gpuyard_store.describe_view(
    'process_samples',
    'One row for each process on each GPU at each tick, in no order.',
    'time', 'When the readings were taken. It equals the time of that tick''s row in gpu_samples.',
    'process_id', 'The PID in the host''s namespace.',
    'memory_used_bytes', 'What the process held on this GPU.',
    'utilization_percent', 'The process''s share of this GPU over the interval, from 0 to 100.',
    'program', 'The executable''s name, without path or arguments.',
    'grant_id', 'The grant that the process ran under.'
);
