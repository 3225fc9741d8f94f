-- seconds is the length of a span.
CREATE OR REPLACE FUNCTION gpuyard_store.seconds(span tstzrange)
RETURNS double precision
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN date_part('epoch', upper(span) - lower(span));
