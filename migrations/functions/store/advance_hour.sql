-- advance_hour takes an hour's marks out of dirty_hours, and rolls the hour up to the time before which
-- more samples are unlikely to come. A wrong guess at that costs time and never changes an answer.
-- clock is the present, and quiet says that nothing has been written to the hour of late.
--
-- It cannot miss a sample. A mark commits with its samples, and they are read after the marks are
-- deleted, so those of every deleted mark are seen. A later mark stays for next time.
CREATE OR REPLACE FUNCTION gpuyard_store.advance_hour(
    hour     timestamptz,
    imported boolean,
    clock    timestamptz,
    quiet    boolean
)
RETURNS void
LANGUAGE plpgsql
SET plan_cache_mode = force_custom_plan
AS $$
#variable_conflict use_variable
DECLARE
    ends       timestamptz := hour + interval '1 hour';
    summed     timestamptz; -- the old watermark
    until      timestamptz; -- the new one
    late       text[];
    marked     boolean;
    fleet_time timestamptz; -- how far the median node has come, which a few wrong clocks or a backlog cannot skew
BEGIN
    -- progress reads in this statement's snapshot, so it sees exactly the marks that are taken.
    WITH taken AS (
        DELETE FROM gpuyard_store.dirty_hours m
        WHERE m.hour = hour
          AND m.imported = imported
        RETURNING m.nodes, m.earliest
    ),
    node_times AS (
        SELECT max(c.time) AS time
        FROM taken t
        CROSS JOIN unnest(t.nodes, t.earliest) AS c (node, time)
        GROUP BY c.node
    )
    SELECT
        p.summed,
        p.late,
        EXISTS (SELECT FROM taken),
        (SELECT percentile_disc(0.5) WITHIN GROUP (ORDER BY n.time) FROM node_times n)
    INTO summed, late, marked, fleet_time
    FROM gpuyard_store.progress(hour, imported) p;

    IF NOT marked THEN
        RETURN;
    END IF;

    -- A node with a fast clock had this hour rolled up before it began. Start it again, or every node
    -- with a right clock would be late for the whole of it.
    IF hour <= clock AND clock < summed THEN
        summed := hour;
        late := '{}';
    END IF;

    IF imported OR clock < hour OR (quiet AND clock >= ends) THEN
        -- The hour is imported, in the future, or over and quiet: take all of it.
        until := ends;
    ELSIF quiet THEN
        -- Take the current hour up to and including its latest sample.
        until := (
            SELECT s.time + interval '1 microsecond'
            FROM gpuyard_store.live_ticks s
            WHERE s.time >= summed
              AND s.time < clock
            ORDER BY s.time DESC
            LIMIT 1
        );
    ELSE
        -- Samples are arriving: stay a little behind the fleet.
        until := least(coalesce(fleet_time, summed), clock, ends) - interval '15 seconds';
    END IF;
    until := greatest(until, summed);

    PERFORM gpuyard_store.refresh_hour(hour, imported, summed, until, late);

    IF NOT imported THEN
        INSERT INTO gpuyard_store.watermarks
        VALUES (hour, until)
        ON CONFLICT ON CONSTRAINT watermarks_pkey DO UPDATE SET summed = until;

        -- While samples lie above the watermark the hour stays dirty, by a mark that makes no node late.
        INSERT INTO gpuyard_store.dirty_hours (hour, imported, nodes, earliest)
        SELECT hour, false, '{}', '{}'
        FROM gpuyard_store.live_ticks s
        WHERE until < ends
          AND s.time >= until
          AND s.time < ends
        ORDER BY s.time
        LIMIT 1;
    END IF;
END $$;
