-- +goose Up
-- The role gpuyard_reader can read the schema gpuyard and nothing else. Where this user may not
-- create it, an administrator runs what "gpuyard db grants" prints.
-- +goose StatementBegin
DO $$
BEGIN
    IF to_regrole('gpuyard_reader') IS NULL THEN
        BEGIN
            CREATE ROLE gpuyard_reader NOLOGIN;
            GRANT gpuyard_reader TO CURRENT_USER;
        EXCEPTION WHEN insufficient_privilege OR duplicate_object OR unique_violation THEN
            NULL; -- not ours to make, or another database's migration has just made it
        END;
    END IF;
    IF EXISTS (SELECT FROM pg_roles WHERE rolname = 'gpuyard_reader') THEN
        GRANT USAGE ON SCHEMA gpuyard TO gpuyard_reader;
        GRANT SELECT ON ALL TABLES IN SCHEMA gpuyard TO gpuyard_reader;
        ALTER DEFAULT PRIVILEGES IN SCHEMA gpuyard GRANT SELECT ON TABLES TO gpuyard_reader;
    END IF;
END $$;
-- +goose StatementEnd
