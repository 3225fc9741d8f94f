-- +goose Up
CREATE TABLE gpuyard_store.gpu_faults (
    time       timestamptz NOT NULL,
    since      timestamptz,
    code       bigint,
    process_id bigint,
    simulated  boolean NOT NULL,
    imported   boolean NOT NULL,
    node       text NOT NULL,
    gpu_id     text,
    kind       text NOT NULL,
    class      text,
    detail     text,
    workload   text,
    source     text
) PARTITION BY RANGE (time);
CREATE INDEX ON gpuyard_store.gpu_faults (time);
CREATE INDEX ON gpuyard_store.gpu_faults (gpu_id, time);

CREATE VIEW gpuyard.gpu_faults AS
SELECT time, node, gpu_id, kind, code, class, detail, process_id, workload, simulated, imported
FROM gpuyard_store.gpu_faults;

CALL gpuyard_store.describe_view('gpu_faults', 'One row for each thing that went wrong on a node, or came right again.',
    'time', 'When it was observed.',
    'gpu_id', 'The GPU, or null for a fault of the whole node.',
    'kind', 'xid, lost, recovered, stalled, ecc, row_remap, throttled or gap. Later releases may add kinds.',
    'code', 'A number whose meaning depends on the kind: the XID, the throttle reasons, or the events lost in a gap.',
    'class', 'hardware, application or info. Only a hardware fault takes a GPU out of service.',
    'detail', 'The fault in words.',
    'process_id', 'The process that the driver named.',
    'workload', 'The owner of that process.');

-- The sequences of each stream that are accounted for: stored, set aside, or reported as a gap.
-- A sequence is no identity of an event. It serves only to find what never arrived.
CREATE TABLE gpuyard_store.receipts (
    stream          text NOT NULL,
    created_unix_ns bigint NOT NULL,
    sequences       int8multirange NOT NULL,
    PRIMARY KEY (stream, created_unix_ns)
);

-- Messages that a stream dropped before the recorder read them.
CREATE TABLE gpuyard_store.gaps (
    time        timestamptz NOT NULL DEFAULT now(),
    stream      text NOT NULL,
    lost_events bigint,
    detail      text NOT NULL
);

CREATE VIEW gpuyard.gaps AS
SELECT time, NULL::timestamptz AS since, 'stream' AS kind, stream AS source, NULL::text AS node, lost_events, detail, false AS simulated
FROM gpuyard_store.gaps
UNION ALL
SELECT time, since, 'spool', source, node, code, detail, simulated
FROM gpuyard_store.gpu_faults
WHERE kind = 'gap';

CALL gpuyard_store.describe_view('gaps', 'One row for each run of events that was lost before it could be stored.',
    'time', 'When a spool''s gap ended, or when the recorder found a stream''s.',
    'since', 'When a spool''s gap began. Null for a stream.',
    'kind', 'stream if a stream dropped them or was created anew, or spool if a publisher''s full spool did.',
    'source', 'The stream, or the publisher.',
    'node', 'The publisher''s machine. Null for a stream.',
    'lost_events', 'How many events were lost, if that is known.',
    'detail', 'The gap in words.');
