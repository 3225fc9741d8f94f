-- +goose Up
-- Writers queue behind a wait for a lock, so this gives up quickly beside a long query. The recorder tries again.
SET LOCAL lock_timeout = '900ms';

-- These are part of a device's key where they are set, so a GPU gets another row with each new driver.
ALTER TABLE gpuyard_store.devices
    ADD driver_version text,
    ADD integrated boolean NOT NULL DEFAULT false,
    ADD shared_memory boolean NOT NULL DEFAULT false;
