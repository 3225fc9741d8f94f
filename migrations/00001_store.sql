-- +goose Up
CREATE SCHEMA IF NOT EXISTS gpuyard;
COMMENT ON SCHEMA gpuyard IS 'The public interface: views and functions that keep working across releases.';
COMMENT ON SCHEMA gpuyard_store IS 'Storage behind the schema gpuyard. It may change in any release.';

-- describe_view comments a view and its columns, given as pairs of name and comment.
-- A column that means the same in every view gets its usual comment unless a pair names it.
-- +goose StatementBegin
CREATE PROCEDURE gpuyard_store.describe_view(view_name text, summary text, VARIADIC pairs text[])
LANGUAGE plpgsql AS $$
DECLARE
    usual record;
BEGIN
    EXECUTE format('COMMENT ON VIEW gpuyard.%I IS %L', view_name, summary);
    FOR usual IN
        SELECT name, comment FROM (VALUES
            ('node', 'The machine''s name.'),
            ('gpu_id', 'The GPU, as <node>/<UUID>. The PCI address or index-N stands in for a missing UUID.'),
            ('parent_gpu_id', 'On a MIG slice, its GPU. Never sum a slice with its parent.'),
            ('vendor', 'nvidia, amd, intel, apple or other.'),
            ('device_index', 'The GPU''s place on its node. It can change at a reboot.'),
            ('gpu_name', 'The GPU''s model, such as NVIDIA H100 80GB HBM3.'),
            ('workload', 'The owner, as <kind>:<scope>/<name>.'),
            ('scope', 'The workload''s namespace, account, framework or user.'),
            ('user_name', 'The person or account behind the workload.'),
            ('controller', 'A pod''s controller, such as Deployment/chat.'),
            ('labels', 'The workload''s latest labels, each as key=value.'),
            ('interval_ms', 'The time that the row stands for, which ends at its time. Weigh by it.'),
            ('simulated', 'True if it describes no real hardware or traffic.'),
            ('imported', 'True for history read from a file.')
        ) AS known (name, comment)
        JOIN pg_attribute ON attname = name AND attrelid = format('gpuyard.%I', view_name)::regclass
    LOOP
        EXECUTE format('COMMENT ON COLUMN gpuyard.%I.%I IS %L', view_name, usual.name, usual.comment);
    END LOOP;
    FOR i IN 1 .. cardinality(pairs) BY 2 LOOP
        EXECUTE format('COMMENT ON COLUMN gpuyard.%I.%I IS %L', view_name, pairs[i], pairs[i + 1]);
    END LOOP;
END $$;
-- +goose StatementEnd

-- A series is a group of tables that are partitioned alike and expire together. The recorder
-- makes partitions as events need them.
CREATE TABLE gpuyard_store.partitions (
    series text NOT NULL,
    starts timestamptz NOT NULL,
    ends   timestamptz NOT NULL,
    PRIMARY KEY (series, starts)
);

-- Each series has a ledger of its events. An event's rows commit with its entry here, or not at all.
CREATE TABLE gpuyard_store.samples_ids (
    time timestamptz NOT NULL,
    id   uuid NOT NULL,
    PRIMARY KEY (time, id)
) PARTITION BY RANGE (time);
CREATE TABLE gpuyard_store.imports_ids (LIKE gpuyard_store.samples_ids INCLUDING ALL) PARTITION BY RANGE (time);
CREATE TABLE gpuyard_store.trends_ids (LIKE gpuyard_store.samples_ids INCLUDING ALL) PARTITION BY RANGE (time);
CREATE TABLE gpuyard_store.routing_ids (LIKE gpuyard_store.samples_ids INCLUDING ALL) PARTITION BY RANGE (time);
CREATE TABLE gpuyard_store.control_ids (LIKE gpuyard_store.samples_ids INCLUDING ALL) PARTITION BY RANGE (time);

-- A batch appends a mark for each hour that it wrote samples to. There is no unique key, so that
-- writers never wait for each other or for a refresh. An hour with no mark is fully rolled up.
CREATE TABLE gpuyard_store.dirty_hours (
    hour      timestamptz NOT NULL,
    imported  boolean NOT NULL,
    marked_at timestamptz NOT NULL DEFAULT now(),
    nodes     text[],       -- those that changed; null stands for all, from the hour's start
    earliest  timestamptz[] -- for each of them, the time from which it changed
);
-- A mark lives for a minute, so compressing it would only slow its writer.
ALTER TABLE gpuyard_store.dirty_hours ALTER nodes SET STORAGE EXTERNAL, ALTER earliest SET STORAGE EXTERNAL;
CREATE INDEX ON gpuyard_store.dirty_hours (hour, imported);

CREATE TABLE gpuyard_store.dead_letters (
    key          uuid PRIMARY KEY, -- a hash of the message, so that a redelivery adds nothing
    time         timestamptz NOT NULL DEFAULT now(),
    subject      text NOT NULL,
    content_type text,
    reason       text NOT NULL,
    payload      bytea NOT NULL
);
CREATE INDEX ON gpuyard_store.dead_letters (time);

CREATE VIEW gpuyard.dead_letters AS
SELECT time, subject, reason, encode(payload, 'escape') AS payload, content_type,
       octet_length(payload)::bigint AS payload_bytes
FROM gpuyard_store.dead_letters;

CALL gpuyard_store.describe_view('dead_letters', 'Messages that could not be stored, each whole and with its reason.',
    'time', 'When the recorder set it aside.',
    'subject', 'The NATS subject that it came on.',
    'reason', 'Why it could not be stored.',
    'payload', 'The body as escaped text. decode(payload, ''escape'') gives the exact bytes.',
    'content_type', 'The message''s Content-Type header, if it had one.',
    'payload_bytes', 'The body''s size.');
