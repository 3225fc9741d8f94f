-- close_gaps joins spans that only a tick's jitter parts: half an interval or less.
CREATE OR REPLACE FUNCTION gpuyard_store.close_gaps(spans tstzmultirange, interval_ms bigint) RETURNS tstzmultirange
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN spans = multirange(range_merge(spans)) THEN spans
            ELSE gpuyard_store.move_ends(gpuyard_store.move_ends(spans, interval_ms / 2), -(interval_ms / 2)) END;
