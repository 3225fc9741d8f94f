-- bin returns the start of the step that a time falls in. Steps are aligned in UTC.
--
-- It and the other small functions have no SET clause, so that PostgreSQL inlines them.
CREATE OR REPLACE FUNCTION gpuyard_store.bin(step interval, t timestamptz)
RETURNS timestamptz
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN date_bin(step, t, timestamptz '2000-01-01 00:00+00');
