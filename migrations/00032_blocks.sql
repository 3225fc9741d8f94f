-- +goose Up
-- Samples and trends are stored in blocks, which docs/reference/storage.md describes. The recorder moves the rows of
-- the first release's tables there in the background, and those tables then stay empty.
--
-- Writers queue behind a wait for a lock, so this gives up quickly beside a long query. The recorder tries again.
SET LOCAL lock_timeout = '900ms';

-- The first release's recorder would go on writing to the old tables. Its every batch begins with one of these columns,
-- and when it misses one it looks at the schema's version, and stops.
ALTER TABLE gpuyard_store.samples_ids RENAME id TO event_id;
ALTER TABLE gpuyard_store.imports_ids RENAME id TO event_id;
ALTER TABLE gpuyard_store.trends_ids RENAME id TO event_id;
ALTER TABLE gpuyard_store.routing_ids RENAME id TO event_id;
ALTER TABLE gpuyard_store.control_ids RENAME id TO event_id;

-- No release has written to these. The definitions make the view gpu_readings again.
DROP TABLE gpuyard_store.reading_samples, gpuyard_store.reading_layouts CASCADE;

-- A recorder remembers which layouts it has stored. By this it knows that their partition was dropped and made again.
ALTER TABLE gpuyard_store.partitions ADD made timestamptz NOT NULL DEFAULT now();

-- A holding is written only when it has news, and every few minutes. While it is open, it may have samples after
-- last_seen. Upkeep closes it once open_until has passed.
ALTER TABLE gpuyard_store.holdings ADD open_until timestamptz, SET (fillfactor = 80);

-- The recorder that adds a layout's key here stores its places.
CREATE TABLE gpuyard_store.layout_keys (
    layout   bigint PRIMARY KEY,
    starts   timestamptz NOT NULL,
    imported boolean NOT NULL,
    packed   boolean NOT NULL,
    trend    boolean NOT NULL
);

CREATE TABLE gpuyard_store.gpu_layouts (device bigint NOT NULL, other_health text);
CREATE TABLE gpuyard_store.owner_layouts (holding bigint NOT NULL, process_id bigint);
CREATE TABLE gpuyard_store.trend_layouts (
    node          text NOT NULL,
    gpu_id        text NOT NULL,
    parent_gpu_id text,
    workload      text,
    simulated     boolean NOT NULL,
    other_health  text
);
-- Each subject names its own further readings, so their encodings are arrays.
CREATE TABLE gpuyard_store.further_layouts (
    node          text NOT NULL,
    gpu_id        text,
    parent_gpu_id text,
    workload      text,
    simulated     boolean NOT NULL,
    readings      text[] NOT NULL,
    ats           smallint[] NOT NULL,
    widths        smallint[] NOT NULL,
    steps         bigint[] NOT NULL,
    bases         bigint[] NOT NULL
);

-- +goose StatementBegin
DO $$
DECLARE
    layouts text;
    fields  text[];
    number  text;
    field   text;
BEGIN
    FOR layouts, fields IN VALUES
        ('gpu_layouts', ARRAY[
            'memory_used_bytes', 'utilization_percent', 'memory_total_bytes', 'memory_copy_percent', 'sm_active_percent',
            'tensor_active_percent', 'power_watts', 'energy_joules', 'temperature_celsius', 'sm_clock_mhz',
            'memory_clock_mhz', 'interval_ms', 'allocated', 'health']),
        ('owner_layouts', ARRAY['interval_ms', 'memory_used_bytes', 'utilization_percent']),
        ('further_layouts', ARRAY[]::text[]),
        ('trend_layouts', ARRAY[
            'window_ms', 'coverage', 'mean_percent', 'peak_percent', 'level_percent', 'slope_percent_per_hour',
            'forecast_percent', 'forecast_error_percent', 'memory_used_bytes', 'memory_peak_bytes', 'memory_total_bytes',
            'memory_growth_bytes_per_second', 'seconds_until_full', 'ended', 'health'])
    LOOP
        EXECUTE format('ALTER TABLE gpuyard_store.%I
            ADD layout bigint NOT NULL,
            ADD starts timestamptz NOT NULL,
            ADD present_at smallint NOT NULL,
            ADD odd_at smallint NOT NULL,
            ADD imported boolean NOT NULL,
            ADD packed boolean NOT NULL', layouts);
        EXECUTE format('CREATE INDEX ON gpuyard_store.%I (layout)', layouts);

        -- Each field has the four numbers of its encoding. Columns of one type stand together, which saves padding.
        FOREACH number IN ARRAY ARRAY['at smallint NOT NULL', 'width smallint', 'step bigint', 'base bigint'] LOOP
            FOREACH field IN ARRAY fields LOOP
                EXECUTE format('ALTER TABLE gpuyard_store.%I ADD %s_%s', layouts, field, number);
            END LOOP;
        END LOOP;
    END LOOP;
END $$;
-- +goose StatementEnd

CREATE INDEX ON gpuyard_store.gpu_layouts (device, starts);
CREATE INDEX ON gpuyard_store.gpu_layouts (starts);
CREATE INDEX ON gpuyard_store.owner_layouts (holding, starts);
CREATE INDEX ON gpuyard_store.owner_layouts (starts);
CREATE INDEX ON gpuyard_store.further_layouts (gpu_id);
CREATE INDEX ON gpuyard_store.further_layouts (node);
CREATE INDEX ON gpuyard_store.trend_layouts (gpu_id);

-- A block as written has its event's id, unless it is a further block of a large event. A packed one has digests of
-- some of the ids of its instant, 8 bytes each.
CREATE TABLE gpuyard_store.sample_blocks (
    time           timestamptz NOT NULL,
    gpu_layout     bigint,
    owner_layout   bigint,
    further_layout bigint,
    id             uuid,
    imported       boolean NOT NULL,
    packed         boolean NOT NULL,
    gpu_bits       bit varying,
    owner_bits     bit varying,
    further_bits   bit varying,
    gpu_odd        double precision[],
    owner_odd      double precision[],
    further_odd    double precision[],
    ids            bytea
) PARTITION BY LIST (imported);

CREATE TABLE gpuyard_store.trend_blocks (
    time         timestamptz NOT NULL,
    trend_layout bigint,
    id           uuid,
    imported     boolean NOT NULL,
    packed       boolean NOT NULL,
    trend_bits   bit varying,
    trend_odd    double precision[],
    ids          bytea
) PARTITION BY LIST (imported);

-- Each table has four kinds of partition, which the recorder makes: live or imported, and as written or packed.
-- +goose StatementBegin
DO $$
DECLARE
    blocks   text;
    sections text[];
    section  text;
    origin   text;
    form     text;
    kind     text;
BEGIN
    FOR blocks, sections IN VALUES ('sample_blocks', ARRAY['gpu', 'owner', 'further']), ('trend_blocks', ARRAY['trend']) LOOP
        -- Bits in any other storage would be copied for each field that is read.
        FOREACH section IN ARRAY sections LOOP
            EXECUTE format('ALTER TABLE gpuyard_store.%I ALTER %I SET STORAGE PLAIN', blocks, section || '_bits');
        END LOOP;

        FOREACH origin IN ARRAY ARRAY['live', 'imported'] LOOP
            EXECUTE format('CREATE TABLE gpuyard_store.%I PARTITION OF gpuyard_store.%I FOR VALUES IN (%L) PARTITION BY LIST (packed)',
                blocks || '_' || origin, blocks, origin = 'imported');

            FOREACH form IN ARRAY ARRAY['written', 'packed'] LOOP
                kind := blocks || '_' || origin || '_' || form;
                EXECUTE format('CREATE TABLE gpuyard_store.%I PARTITION OF gpuyard_store.%I FOR VALUES IN (%L) PARTITION BY RANGE (time)',
                    kind, blocks || '_' || origin, form = 'packed');

                -- The unique index is what stores an event once.
                EXECUTE format(CASE form
                    WHEN 'written' THEN 'CREATE UNIQUE INDEX ON gpuyard_store.%I (time, id)'
                    ELSE 'CREATE INDEX ON gpuyard_store.%I (time)'
                END, kind);
                FOREACH section IN ARRAY sections LOOP
                    EXECUTE format('CREATE INDEX ON gpuyard_store.%I (%2$I, time) WHERE %2$I IS NOT NULL', kind, section || '_layout');
                END LOOP;
            END LOOP;
        END LOOP;
    END LOOP;
END $$;
-- +goose StatementEnd
