-- move_ends moves the end of each span later by some milliseconds, and joins the spans that then meet.
CREATE OR REPLACE FUNCTION gpuyard_store.move_ends(spans tstzmultirange, ms double precision)
RETURNS tstzmultirange
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN (
    SELECT range_agg(tstzrange(lower(s), upper(s) + ms * interval '1 ms'))
    FROM unnest(spans) s
);
