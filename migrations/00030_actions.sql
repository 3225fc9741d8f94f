-- +goose Up
-- The recorder makes the partitions, also for a month that has the other tables of its series already.
CREATE TABLE gpuyard_store.actions (
    time      timestamptz NOT NULL,
    simulated boolean NOT NULL,
    node      text,
    gpu_id    text,
    kind      text NOT NULL,
    outcome   text NOT NULL,
    actor     text,
    workload  text,
    reason    text,
    detail    text
) PARTITION BY RANGE (time);
CREATE INDEX ON gpuyard_store.actions (time);
