-- total_seconds is the length of some spans together, and 0 if there are none.
CREATE OR REPLACE FUNCTION gpuyard_store.total_seconds(spans tstzmultirange)
RETURNS double precision
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN (SELECT coalesce(sum(gpuyard_store.seconds(s)), 0) FROM unnest(spans) s);
