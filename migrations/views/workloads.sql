-- The user, the controller and the labels are each the latest that is known.
CREATE OR REPLACE VIEW gpuyard.workloads AS
SELECT
    workload,
    substring(workload FROM '^([^:]*):') AS kind,
    substring(workload FROM '^[^:]*:([^/]*)/') AS scope,
    substring(workload FROM '^[^:]*:[^/]*/(.*)$') AS name,
    (array_agg(user_name ORDER BY last_sample DESC) FILTER (WHERE user_name IS NOT NULL))[1] AS user_name,
    (array_agg(controller ORDER BY last_sample DESC) FILTER (WHERE controller IS NOT NULL))[1] AS controller,
    -- Arrays of different lengths cannot be aggregated, so the labels pass through text.
    ((array_agg(labels::text ORDER BY last_sample DESC) FILTER (WHERE labels IS NOT NULL))[1])::text[] AS labels,
    array_agg(DISTINCT program) FILTER (WHERE program IS NOT NULL) AS programs,
    array_agg(DISTINCT node) AS nodes,
    array_agg(DISTINCT gpu_id) AS gpu_ids,
    min(first_seen) AS first_seen,
    max(last_sample) AS last_seen,
    max(peak_memory_bytes) AS peak_memory_bytes,
    simulated,
    bool_and(imported) AS imported
FROM gpuyard_store.exact_holdings
WHERE workload IS NOT NULL
GROUP BY workload, simulated;

CALL gpuyard_store.describe_view(
    'workloads',
    'One row for each owner that has run on a GPU or been given one by a scheduler. It outlives the raw samples.',
    'kind', 'The part of the workload before the colon.',
    'name', 'The part of the workload after the scope.',
    'programs', 'The executables that it ran on GPUs. Null if it ran none.',
    'nodes', 'Every machine that it was seen on.',
    'gpu_ids', 'Every GPU that it used or was given.',
    'first_seen', 'The first tick that named it.',
    'last_seen', 'The latest tick that named it.',
    'peak_memory_bytes', 'The most that its processes held together on one GPU at one tick.',
    'imported', 'True if it is known only from files.'
);
