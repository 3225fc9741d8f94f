CREATE OR REPLACE VIEW gpuyard.grants AS
SELECT
    g.time,
    g.grant_id,
    g.action,
    g.node,
    g.gpu_ids,
    g.gpu_count,
    g.grant_bytes,
    -- The higher of what admission reported and what the samples show.
    greatest(
        (SELECT max(o.peak_used_bytes) FROM gpuyard_store.grants o WHERE o.grant_id = g.grant_id),
        (SELECT max(h.grant_peak_bytes) FROM gpuyard_store.holdings h WHERE h.grant_id = g.grant_id)
    ) AS peak_used_bytes,
    g.workload,
    g.user_name,
    g.whole,
    g.movable,
    g.migration_id,
    g.granted_at,
    g.wait_ms,
    g.exit_code,
    g.reason,
    g.schedule ->> 'fingerprint' AS schedule_fingerprint,
    g.simulated,
    g.name,
    CASE WHEN g.grant_id IS NOT NULL THEN coalesce(g.priority, 0) END AS priority
FROM gpuyard_store.grants g;

CALL gpuyard_store.describe_view(
    'grants',
    'One row for each step in the life of a grant, and for each drain. allocations has one row for each grant '
    'and GPU.',
    'time', 'When the step happened.',
    'grant_id', 'Shared by the steps of one request. Null for drained and undrained.',
    'action', 'queued, granted, refused, adopted, exceeded, lapsed, renewed, released, expired, drained or undrained.',
    'node', 'The machine. Null until a request for any node is granted.',
    'gpu_ids', 'The granted or drained GPUs. Before a grant, those that the request named.',
    'gpu_count', 'The number of GPUs asked for.',
    'grant_bytes', 'The memory asked for, or granted, on each GPU.',
    'peak_used_bytes', 'The most that the job has been measured to hold on one GPU, the same on all its steps.',
    'user_name', 'Who asked for the grant or the drain.',
    'whole', 'Whether the job shares its GPUs with no other grant.',
    'movable', 'Whether the job lets the planner move it.',
    'migration_id', 'The move that this grant was reserved for.',
    'granted_at', 'When the memory was reserved. Null before that.',
    'wait_ms', 'Time spent in the queue.',
    'exit_code', 'The job''s exit status, on a release that reports one.',
    'reason', 'Why, in words. It begins with "inferred" on an end that the recorder added because the real one was lost.',
    'schedule_fingerprint', 'The fingerprint of the job''s memory schedule, if it gave one.',
    'name', 'The user''s own name for the job. Null if it has none.',
    'priority', 'Its order among its own user''s waiters, the highest first. Null for drained and undrained.'
);
