-- +goose Up
CREATE TABLE gpuyard_store.grants (
    time            timestamptz NOT NULL,
    id              uuid NOT NULL,
    granted_at      timestamptz,
    gpu_count       bigint,
    grant_bytes     bigint,
    wait_ms         bigint,
    peak_used_bytes bigint,
    exit_code       bigint,
    whole           boolean NOT NULL,
    movable         boolean NOT NULL,
    simulated       boolean NOT NULL,
    node            text,
    action          text NOT NULL,
    grant_id        text,
    workload        text,
    user_name       text,
    migration_id    text,
    reason          text,
    gpu_ids         text[],
    schedule        json
) PARTITION BY RANGE (time);
CREATE INDEX ON gpuyard_store.grants (time);
CREATE INDEX ON gpuyard_store.grants (grant_id, time);
CREATE INDEX ON gpuyard_store.grants (workload);

CREATE VIEW gpuyard.grants AS
SELECT g.time, g.grant_id, g.action, g.node, g.gpu_ids, g.gpu_count, g.grant_bytes,
       greatest((SELECT max(o.peak_used_bytes) FROM gpuyard_store.grants o WHERE o.grant_id = g.grant_id),
                (SELECT max(h.grant_peak_bytes) FROM gpuyard_store.holdings h WHERE h.grant_id = g.grant_id)) AS peak_used_bytes,
       g.workload, g.user_name, g.whole, g.movable, g.migration_id, g.granted_at, g.wait_ms, g.exit_code, g.reason,
       g.schedule ->> 'fingerprint' AS schedule_fingerprint, g.simulated
FROM gpuyard_store.grants g;

CALL gpuyard_store.describe_view('grants', 'One row for each step in the life of a grant, and for each drain. allocations has one row for each grant and GPU.',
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
    'reason', 'Why, in words.',
    'schedule_fingerprint', 'The fingerprint of the job''s memory schedule, if it gave one.');

-- Every step repeats the schedule. This picks the first that is bound to a GPU, else the first.
CREATE VIEW gpuyard.schedules AS
SELECT g.time, g.grant_id, g.node, CASE WHEN g.granted_at IS NOT NULL THEN g.gpu_ids[1] END AS gpu_id, g.workload,
       s.schema, s.attempt_id, s.device_ordinal, s.grant_bytes, s.attempt_wide_fixed_bytes,
       o.occurrence_ids, o.execution_scope_fingerprints, o.isolated_peak_bytes, o.retained_output_bytes, o.stage_peak_bytes,
       s.consumer_scope_fingerprint, s.consumer_additional_peak_bytes, s.consumer_stage_peak_bytes,
       s.complete_peak_bytes, s.fingerprint, g.simulated
FROM gpuyard_store.grants g,
LATERAL json_to_record(g.schedule) AS s (
    schema text, attempt_id text, device_ordinal bigint, grant_bytes bigint, attempt_wide_fixed_bytes bigint,
    producer_occurrences json, consumer_scope_fingerprint text, consumer_additional_peak_bytes bigint,
    consumer_stage_peak_bytes bigint, complete_peak_bytes bigint, fingerprint text),
LATERAL (
    SELECT coalesce(array_agg(id ORDER BY n), '{}') AS occurrence_ids,
           coalesce(array_agg(scope ORDER BY n), '{}') AS execution_scope_fingerprints,
           coalesce(array_agg(isolated ORDER BY n), '{}') AS isolated_peak_bytes,
           coalesce(array_agg(retained ORDER BY n), '{}') AS retained_output_bytes,
           coalesce(array_agg(stage ORDER BY n), '{}') AS stage_peak_bytes
    FROM ROWS FROM (json_to_recordset(s.producer_occurrences) AS (
        occurrence_id text, execution_scope_fingerprint text, isolated_peak_bytes bigint, retained_output_bytes bigint, stage_peak_bytes bigint)
    ) WITH ORDINALITY AS stages (id, scope, isolated, retained, stage, n)
) o
WHERE g.schedule IS NOT NULL AND g.id = (
    SELECT id FROM gpuyard_store.grants
    WHERE grant_id = g.grant_id AND schedule IS NOT NULL ORDER BY granted_at IS NULL, time, id LIMIT 1);

CALL gpuyard_store.describe_view('schedules', 'One row for each request for a grant that came with a memory schedule.',
    'time', 'When it was granted, or else first seen.',
    'grant_id', 'The request, as in grants.',
    'gpu_id', 'The GPU that the schedule is bound to. Null if it was never granted.',
    'schema', 'The name of the schedule''s format.',
    'attempt_id', 'The attempt that it is bound to.',
    'device_ordinal', 'The granted GPU''s index on its node.',
    'grant_bytes', 'The memory granted. Null if it was never granted.',
    'attempt_wide_fixed_bytes', 'Memory held throughout the job.',
    'occurrence_ids', 'The producer stages, in the order that they run. The next four arrays are in the same order.',
    'execution_scope_fingerprints', 'Each producer''s scope.',
    'isolated_peak_bytes', 'Each producer''s peak on its own.',
    'retained_output_bytes', 'What each producer keeps for later stages.',
    'stage_peak_bytes', 'Each producer''s stage: the fixed memory, what earlier producers retain, and its isolated peak.',
    'consumer_scope_fingerprint', 'The last stage''s scope.',
    'consumer_additional_peak_bytes', 'What the last stage needs besides the retained outputs.',
    'consumer_stage_peak_bytes', 'The last stage: the fixed memory, all retained outputs, and its additional peak.',
    'complete_peak_bytes', 'The largest stage.',
    'fingerprint', 'A hash of the schedule''s content. It detects change and proves no authority.');

CREATE VIEW gpuyard.allocations AS
SELECT a.source, a.workload, max(a.user_name) AS user_name, a.node, a.gpu_id, NULL::text AS grant_id,
       min(a.first_seen) AS started_at,
       CASE WHEN max(a.last_seen + greatest(3 * a.interval_ms, 60000) * interval '1 ms') < now() THEN max(a.last_seen) END AS ended_at,
       true AS whole, NULL::bigint AS allocated_bytes,
       (SELECT max(h.peak_memory_bytes) FROM gpuyard_store.holdings h
        WHERE h.workload = a.workload AND h.gpu_id = a.gpu_id AND h.simulated = a.simulated) AS peak_used_bytes,
       a.simulated
FROM gpuyard_store.holdings a
WHERE a.source IS NOT NULL
GROUP BY a.source, a.workload, a.node, a.gpu_id, a.simulated
UNION ALL
SELECT 'grant', g.workload, g.user_name, g.node, gpu.id, g.grant_id, g.time,
       (SELECT min(e.time) FROM gpuyard_store.grants e
        WHERE e.grant_id = g.grant_id AND e.time >= g.time AND e.action IN ('released', 'expired')),
       g.whole, g.grant_bytes,
       greatest((SELECT max(h.grant_peak_bytes) FROM gpuyard_store.holdings h WHERE h.grant_id = g.grant_id AND h.gpu_id = gpu.id),
                (SELECT max(o.peak_used_bytes) FROM gpuyard_store.grants o WHERE o.grant_id = g.grant_id AND cardinality(g.gpu_ids) = 1)),
       g.simulated
FROM gpuyard_store.grants g, unnest(g.gpu_ids) AS gpu (id)
WHERE g.action = 'granted';

CALL gpuyard_store.describe_view('allocations', 'One row for each GPU that an owner was given, by a scheduler or by a grant, with what it used.',
    'source', 'What gave it: kubernetes, docker, slurm or grant.',
    'grant_id', 'The grant. Null for a scheduler''s allocation.',
    'started_at', 'When it was granted, or the first tick that showed it.',
    'ended_at', 'When a grant ended, or the last tick that showed a scheduler''s allocation once a minute and three intervals have passed. Null while held.',
    'whole', 'Whether the owner was given the GPU itself, not a part of its memory.',
    'allocated_bytes', 'The memory granted on this GPU. Null for a scheduler''s allocation.',
    'peak_used_bytes', 'The most that the owner was measured to hold on this GPU. Null if it was never seen there.');
