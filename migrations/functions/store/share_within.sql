-- share_within is the part of the spans' time that lies between since and until, from 0 to 1.
CREATE OR REPLACE FUNCTION gpuyard_store.share_within(spans tstzmultirange, since timestamptz, until timestamptz)
RETURNS double precision
LANGUAGE sql IMMUTABLE
RETURN gpuyard_store.total_seconds(spans * multirange(tstzrange(since, until))) / gpuyard_store.total_seconds(spans);
