package migrations

// ReaderGrants is the SQL with which an administrator makes the read-only role, where the
// recorder's user may not create roles. It can run any number of times.
const ReaderGrants = `-- Run this in gpuyard's database, as a user who may create roles and act as the schema's owner.
DO $$
DECLARE
    schema_owner regrole := (SELECT nspowner FROM pg_namespace WHERE nspname = 'gpuyard');
BEGIN
    IF schema_owner IS NULL THEN
        RAISE 'this database has no schema gpuyard: connect to the right one, or run "gpuyard db migrate" first';
    END IF;
    IF to_regrole('gpuyard_reader') IS NULL THEN
        CREATE ROLE gpuyard_reader NOLOGIN;
    END IF;
    GRANT USAGE ON SCHEMA gpuyard TO gpuyard_reader;
    GRANT SELECT ON ALL TABLES IN SCHEMA gpuyard TO gpuyard_reader;
    -- Views that later releases add.
    EXECUTE format('ALTER DEFAULT PRIVILEGES FOR ROLE %s IN SCHEMA gpuyard GRANT SELECT ON TABLES TO gpuyard_reader', schema_owner);
    -- Lets "gpuyard sql", "gpuyard report" and the console drop to the role.
    EXECUTE format('GRANT gpuyard_reader TO %s', schema_owner);
END $$;

-- Then give each analyst a login:
--   CREATE ROLE ana LOGIN PASSWORD '...' IN ROLE gpuyard_reader;
`
