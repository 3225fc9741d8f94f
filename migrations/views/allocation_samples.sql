-- The join is an outer one so that PostgreSQL drops it from a query that needs none of its columns.
CREATE OR REPLACE VIEW gpuyard.allocation_samples AS
SELECT
    s.time,
    h.node,
    h.gpu_id,
    h.workload,
    h.user_name,
    h.source,
    s.interval_ms,
    h.controller,
    h.labels,
    h.parent_gpu_id,
    h.simulated,
    s.imported
FROM gpuyard_store.allocation_samples s
LEFT JOIN gpuyard_store.holdings h ON h.key = s.holding;

CALL gpuyard_store.describe_view(
    'allocation_samples',
    'One row for each GPU that a scheduler had given to an owner at each tick, used or not, in no order. Grants '
    'are in allocations.',
    'time', 'The tick. It equals the time of that tick''s row in gpu_samples.',
    'source', 'What gave it: kubernetes, docker or slurm.'
);
