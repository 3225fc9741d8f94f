-- +goose Up
-- Both are null in the steps that an earlier recorder stored.
ALTER TABLE gpuyard_store.grants
    ADD COLUMN name text,
    ADD COLUMN priority bigint;
