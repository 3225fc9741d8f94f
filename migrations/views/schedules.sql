CREATE OR REPLACE VIEW gpuyard.schedules AS
SELECT
    g.time,
    g.grant_id,
    g.node,
    CASE WHEN g.granted_at IS NOT NULL THEN g.gpu_ids[1] END AS gpu_id,
    g.workload,
    s.schema,
    s.attempt_id,
    s.device_ordinal,
    s.grant_bytes,
    s.attempt_wide_fixed_bytes,
    o.occurrence_ids,
    o.execution_scope_fingerprints,
    o.isolated_peak_bytes,
    o.retained_output_bytes,
    o.stage_peak_bytes,
    s.consumer_scope_fingerprint,
    s.consumer_additional_peak_bytes,
    s.consumer_stage_peak_bytes,
    s.complete_peak_bytes,
    s.fingerprint,
    g.simulated
FROM gpuyard_store.grants g,
LATERAL json_to_record(g.schedule) AS s (
    schema                         text,
    attempt_id                     text,
    device_ordinal                 bigint,
    grant_bytes                    bigint,
    attempt_wide_fixed_bytes       bigint,
    producer_occurrences           json,
    consumer_scope_fingerprint     text,
    consumer_additional_peak_bytes bigint,
    consumer_stage_peak_bytes      bigint,
    complete_peak_bytes            bigint,
    fingerprint                    text
),
-- The list of producers becomes one array for each of their keys.
LATERAL (
    SELECT
        coalesce(array_agg(id ORDER BY n), '{}') AS occurrence_ids,
        coalesce(array_agg(scope ORDER BY n), '{}') AS execution_scope_fingerprints,
        coalesce(array_agg(isolated ORDER BY n), '{}') AS isolated_peak_bytes,
        coalesce(array_agg(retained ORDER BY n), '{}') AS retained_output_bytes,
        coalesce(array_agg(stage ORDER BY n), '{}') AS stage_peak_bytes
    FROM ROWS FROM (
        json_to_recordset(s.producer_occurrences) AS (
            occurrence_id               text,
            execution_scope_fingerprint text,
            isolated_peak_bytes         bigint,
            retained_output_bytes       bigint,
            stage_peak_bytes            bigint
        )
    ) WITH ORDINALITY AS stages (id, scope, isolated, retained, stage, n)
) o
WHERE g.schedule IS NOT NULL
  -- Every step of a grant repeats the schedule. This picks the first that is bound to a GPU, or else the first.
  AND g.id = (
      SELECT id
      FROM gpuyard_store.grants
      WHERE grant_id = g.grant_id
        AND schedule IS NOT NULL
      ORDER BY granted_at IS NULL, time, id
      LIMIT 1
  );

CALL gpuyard_store.describe_view(
    'schedules',
    'One row for each request for a grant that came with a memory schedule.',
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
    'stage_peak_bytes', 'Each producer''s stage: the fixed memory, what earlier producers retain, and its '
        'isolated peak.',
    'consumer_scope_fingerprint', 'The last stage''s scope.',
    'consumer_additional_peak_bytes', 'What the last stage needs besides the retained outputs.',
    'consumer_stage_peak_bytes', 'The last stage: the fixed memory, all retained outputs, and its additional peak.',
    'complete_peak_bytes', 'The largest stage.',
    'fingerprint', 'A hash of the schedule''s content. It detects change and proves no authority.'
);
