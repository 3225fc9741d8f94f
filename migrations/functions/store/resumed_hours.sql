-- A range is answered in pieces: rollups for its whole hours that are up to date, raw samples for
-- the rest, and sealed rollups wherever they lie, prorated where the range cuts them. An hour that
-- is rolled up in part, as the current one is, is resumed from its watermark.

-- resumed_hours returns the live hours that are dirty or cut by until, and whose rollups lie within the range.
CREATE OR REPLACE FUNCTION gpuyard_store.resumed_hours(since timestamptz, until timestamptz)
RETURNS TABLE (hour timestamptz, summed timestamptz, ends timestamptz, late text[]) LANGUAGE plpgsql STABLE ROWS 1 AS $$
BEGIN
    RETURN QUERY
    SELECT h.hour, p.summed, least(h.hour + interval '1 hour', until), p.late
    FROM (SELECT d.hour FROM gpuyard_store.dirty_hours d WHERE NOT d.imported UNION SELECT gpuyard_store.bin('1 hour', until)) h,
         gpuyard_store.progress(h.hour, false) p
    WHERE h.hour >= since AND h.hour < until AND p.summed > h.hour AND p.summed <= until;
END $$;
