CREATE OR REPLACE VIEW gpuyard.allocation_samples AS
SELECT
    time,
    node,
    gpu_id,
    workload,
    user_name,
    source,
    interval_ms,
    controller,
    labels,
    parent_gpu_id,
    simulated,
    imported
FROM gpuyard_store.owner_rows
WHERE process_id IS NULL;

CALL gpuyard_store.describe_view(
    'allocation_samples',
    'One row for each GPU that a scheduler had given to an owner at each tick, used or not, in no order. Grants '
    'are in allocations.',
    'time', 'The tick. It equals the time of that tick''s row in gpu_samples.',
    'source', 'What gave it: kubernetes, docker or slurm.'
);
