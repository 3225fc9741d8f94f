CREATE OR REPLACE VIEW gpuyard.allocations AS
-- What schedulers gave.
SELECT
    a.source,
    a.workload,
    max(a.user_name) AS user_name,
    a.node,
    a.gpu_id,
    NULL::text AS grant_id,
    min(a.first_seen) AS started_at,
    -- No event ends an allocation. It has ended once no tick has shown it for three intervals and for a minute.
    CASE
        WHEN max(a.last_sample + greatest(3 * a.interval_ms, 60000) * interval '1 ms') < now() THEN max(a.last_sample)
    END AS ended_at,
    true AS whole,
    NULL::bigint AS allocated_bytes,
    (
        SELECT max(h.peak_memory_bytes)
        FROM gpuyard_store.holdings h
        WHERE h.workload = a.workload
          AND h.gpu_id = a.gpu_id
          AND h.simulated = a.simulated
    ) AS peak_used_bytes,
    a.simulated
FROM gpuyard_store.exact_holdings a
WHERE a.source IS NOT NULL
GROUP BY a.source, a.workload, a.node, a.gpu_id, a.simulated

UNION ALL

-- What admission granted.
SELECT
    'grant' AS source,
    g.workload,
    g.user_name,
    g.node,
    gpu.id AS gpu_id,
    g.grant_id,
    g.starts AS started_at,
    g.ends AS ended_at,
    g.whole,
    g.grant_bytes AS allocated_bytes,
    greatest(
        (
            SELECT max(h.grant_peak_bytes)
            FROM gpuyard_store.holdings h
            WHERE h.grant_id = g.grant_id
              AND h.gpu_id = gpu.id
        ),
        -- The peak that admission reports names no GPU, so it counts only for a grant of one.
        (
            SELECT max(o.peak_used_bytes)
            FROM gpuyard_store.grants o
            WHERE o.grant_id = g.grant_id
              AND cardinality(g.gpu_ids) = 1
        )
    ) AS peak_used_bytes,
    g.simulated
FROM gpuyard_store.grant_spans g, unnest(g.gpu_ids) AS gpu (id);

CALL gpuyard_store.describe_view(
    'allocations',
    'One row for each GPU that an owner was given, by a scheduler or by a grant, with what it used.',
    'source', 'What gave it: kubernetes, docker, slurm or grant.',
    'grant_id', 'The grant. Null for a scheduler''s allocation.',
    'started_at', 'When it was granted, or the first tick that showed it.',
    'ended_at', 'When a grant ended, or the last tick that showed a scheduler''s allocation once a minute and '
        'three intervals have passed. Null while held.',
    'whole', 'Whether the owner was given the GPU itself, not a part of its memory.',
    'allocated_bytes', 'The memory granted on this GPU. Null for a scheduler''s allocation.',
    'peak_used_bytes', 'The most that the owner was measured to hold on this GPU. Null if it was never seen there.'
);
