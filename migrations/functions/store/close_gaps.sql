-- close_gaps joins spans that are half an interval apart or less. Such a gap is a tick's jitter, not missing time.
-- It lengthens each span by that much, which joins them, and then shortens what results.
CREATE OR REPLACE FUNCTION gpuyard_store.close_gaps(spans tstzmultirange, interval_ms bigint)
RETURNS tstzmultirange
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE
    WHEN spans = multirange(range_merge(spans)) THEN spans -- there is no gap
    ELSE gpuyard_store.move_ends(gpuyard_store.move_ends(spans, interval_ms / 2), -(interval_ms / 2))
END;
