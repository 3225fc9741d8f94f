-- The join is an outer one so that PostgreSQL drops it from a query that needs none of its columns.
CREATE OR REPLACE VIEW gpuyard.process_samples AS
SELECT
    s.time,
    h.node,
    h.gpu_id,
    s.process_id,
    h.workload,
    h.user_name,
    s.memory_used_bytes,
    s.utilization_percent,
    s.interval_ms,
    h.program,
    h.grant_id,
    h.controller,
    h.labels,
    h.vendor,
    h.device_index,
    h.parent_gpu_id,
    h.simulated,
    s.imported
FROM gpuyard_store.process_samples s
LEFT JOIN gpuyard_store.holdings h ON h.key = s.holding;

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
