-- expectation returns, for each whole GPU, the part of the range in which samples were due and the spans
-- that have none. They are due from its first sample on: to the present from a producer, and to the last
-- row of an import.
CREATE OR REPLACE FUNCTION gpuyard_store.expectation(since timestamptz, until timestamptz)
RETURNS TABLE (
    node            text,
    gpu_id          text,
    simulated       boolean,
    due             tstzrange,
    missing         tstzmultirange,
    unknown_seconds double precision, -- measured, but with no utilisation
    last_sample     timestamptz
)
LANGUAGE plpgsql STABLE
SET plan_cache_mode = force_custom_plan
SET jit = off
SET work_mem = '64MB'
AS $$
#variable_conflict use_column
BEGIN
    PERFORM gpuyard_store.require_range(since, until);

    RETURN QUERY
    WITH spans AS (
        SELECT
            g.node,
            g.gpu_id,
            g.simulated,
            g.imported,
            g.interval_ms,
            1 - coalesce(g.known_seconds / nullif(g.measured_seconds, 0), 0) AS unknown_share,
            unnest(g.covered) AS span
        FROM gpuyard_store.gpu_pieces(since, until, '1 hour', NULL) g
        WHERE g.parent_gpu_id IS NULL
    ),

    seen_within AS (
        SELECT
            s.gpu_id,
            s.simulated,
            max(s.node) AS node,
            bool_and(s.imported) AS imported,
            max(s.interval_ms) AS interval_ms,
            gpuyard_store.close_gaps(range_agg(s.span), min(s.interval_ms)) AS covered,
            sum(s.unknown_share * gpuyard_store.seconds(s.span)) AS unknown_seconds
        FROM spans s
        GROUP BY s.gpu_id, s.simulated
    ),

    -- Each GPU's last sample before the range, from raw samples or else from sealed rollups.
    -- A GPU that has been silent for 30 days is taken to be retired.
    seen_before AS (
        SELECT
            d.gpu_id,
            d.simulated,
            max(d.node) AS node,
            bool_and(d.imported) AS imported,
            max(latest.time) AS time
        FROM gpuyard_store.devices d
        CROSS JOIN LATERAL (
            SELECT coalesce(
                (SELECT max(s.time) FROM gpuyard_store.last_device_samples(d.key, since - interval '30 days', since) s),
                (
                    SELECT least(upper(g.covered), since)
                    FROM gpuyard_store.gpu_hours g
                    WHERE g.gpu_id = d.gpu_id
                      AND g.simulated = d.simulated
                      AND g.imported = d.imported
                      AND g.sealed
                      AND g.hour < since
                      AND g.hour >= since - interval '30 days'
                      AND lower(g.covered) < since
                    ORDER BY g.hour DESC
                    LIMIT 1
                )
            ) AS time
            OFFSET 0 -- makes PostgreSQL look once, not at each use of the time
        ) latest
        WHERE d.parent_gpu_id IS NULL
          AND latest.time IS NOT NULL
        GROUP BY d.gpu_id, d.simulated
    ),

    expected AS (
        SELECT
            coalesce(s.node, b.node) AS node,
            gpu_id,
            simulated,
            s.covered,
            s.unknown_seconds,
            coalesce(upper(s.covered), b.time) AS last_sample,
            CASE
                WHEN b.time IS NULL THEN greatest(lower(s.covered), since)
                ELSE since
            END AS starts,
            CASE
                WHEN s.imported AND b.imported IS NOT FALSE THEN upper(s.covered)
                ELSE greatest(least(until, now()), upper(s.covered))
            END AS ends,
            -- For this long after the last sample, the next may still be on its way.
            greatest(2 * s.interval_ms, 15000) * interval '1 ms' AS in_flight
        FROM seen_within s
        FULL JOIN seen_before b USING (gpu_id, simulated)
        WHERE s.covered IS NOT NULL
           OR NOT b.imported
    )

    SELECT
        e.node,
        e.gpu_id,
        e.simulated,
        tstzrange(e.starts, e.ends) AS due,
        multirange(tstzrange(
            e.starts,
            CASE WHEN e.ends - upper(e.covered) <= e.in_flight THEN upper(e.covered) ELSE e.ends END
        )) - coalesce(e.covered, '{}') AS missing,
        e.unknown_seconds,
        e.last_sample
    FROM expected e
    WHERE e.starts < e.ends;
END $$;
