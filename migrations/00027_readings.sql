-- +goose Up
-- Writers queue behind a wait for a lock, so this gives up quickly beside a long query. The recorder tries again.
SET LOCAL lock_timeout = '900ms';

-- These are part of a device's key where they are set, so a GPU gets another row with each new driver.
ALTER TABLE gpuyard_store.devices
    ADD driver_version text,
    ADD integrated boolean NOT NULL DEFAULT false,
    ADD shared_memory boolean NOT NULL DEFAULT false;

-- A layout says whose values a row of reading_samples holds, and of which readings. It has a row here for each of
-- its subjects: a GPU, a workload, or with neither the host. Its key is a hash of all its rows down to imported.
CREATE TABLE gpuyard_store.reading_layouts (
    layout        bigint NOT NULL,
    place         integer NOT NULL, -- in reading_samples.value_lists, from 1
    node          text NOT NULL,
    gpu_id        text,
    parent_gpu_id text,
    workload      text,
    readings      text[] NOT NULL,
    simulated     boolean NOT NULL,
    imported      boolean NOT NULL,
    last_day      timestamptz NOT NULL, -- the start of the last UTC day with a sample in this layout
    PRIMARY KEY (layout, place)
);
CREATE INDEX ON gpuyard_store.reading_layouts (gpu_id);
CREATE INDEX ON gpuyard_store.reading_layouts (node);

-- A row holds the further readings of a few subjects at one tick. Each list is decimals with commas between them:
-- most values are 0 or short, so that takes well under half the space of an array of doubles, and is as exact.
-- The recorder makes the partitions, also for a day that has the other tables of its series already.
CREATE TABLE gpuyard_store.reading_samples (
    time        timestamptz NOT NULL,
    layout      bigint NOT NULL,
    imported    boolean NOT NULL,
    value_lists text[] NOT NULL
) PARTITION BY LIST (imported);
CREATE INDEX ON gpuyard_store.reading_samples (layout, time);
CREATE INDEX ON gpuyard_store.reading_samples (time);
CREATE TABLE gpuyard_store.reading_samples_live
    PARTITION OF gpuyard_store.reading_samples FOR VALUES IN (false) PARTITION BY RANGE (time);
CREATE TABLE gpuyard_store.reading_samples_imported
    PARTITION OF gpuyard_store.reading_samples FOR VALUES IN (true) PARTITION BY RANGE (time);
