CREATE OR REPLACE VIEW gpuyard.gaps AS
-- What a stream dropped, as the recorder found it.
SELECT
    time,
    NULL::timestamptz AS since,
    'stream' AS kind,
    stream AS source,
    NULL::text AS node,
    lost_events,
    detail,
    false AS simulated
FROM gpuyard_store.gaps

UNION ALL

-- What a spool dropped, as its publisher reported it.
SELECT
    time,
    since,
    'spool' AS kind,
    source,
    node,
    code AS lost_events,
    detail,
    simulated
FROM gpuyard_store.gpu_faults
WHERE kind = 'gap';

CALL gpuyard_store.describe_view(
    'gaps',
    'One row for each run of events that was lost before it could be stored.',
    'time', 'When a spool''s gap ended, or when the recorder found a stream''s.',
    'since', 'When a spool''s gap began. Null for a stream.',
    'kind', 'stream if a stream dropped them or was created anew, or spool if a publisher''s full spool did.',
    'source', 'The stream, or the publisher.',
    'node', 'The publisher''s machine. Null for a stream.',
    'lost_events', 'How many events were lost, if that is known.',
    'detail', 'The gap in words.'
);
