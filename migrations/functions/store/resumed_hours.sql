-- resumed_hours returns the live hours of a range that can be answered by adding to their rollups:
-- those that are dirty or cut by until, and whose rollups lie within the range.
CREATE OR REPLACE FUNCTION gpuyard_store.resumed_hours(since timestamptz, until timestamptz)
RETURNS TABLE (
    hour   timestamptz,
    summed timestamptz,
    ends   timestamptz,
    late   text[]
)
LANGUAGE plpgsql STABLE ROWS 1
AS $$
BEGIN
    RETURN QUERY
    WITH candidates AS (
        SELECT d.hour FROM gpuyard_store.dirty_hours d WHERE NOT d.imported
        UNION
        SELECT gpuyard_store.bin('1 hour', until)
    )
    SELECT
        h.hour,
        p.summed,
        least(h.hour + interval '1 hour', until) AS ends,
        p.late
    FROM candidates h
    CROSS JOIN gpuyard_store.progress(h.hour, false) p
    WHERE h.hour >= since
      AND h.hour < until
      AND p.summed > h.hour
      AND p.summed <= until;
END $$;
