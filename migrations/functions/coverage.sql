CREATE OR REPLACE FUNCTION gpuyard.coverage(
    since timestamptz DEFAULT now() - interval '7 days',
    until timestamptz DEFAULT now()
)
RETURNS TABLE (
    node                        text,
    gpu_id                      text,
    coverage_percent            double precision,
    missing_seconds             double precision,
    gaps                        bigint,
    longest_gap_seconds         double precision,
    longest_gap_start           timestamptz,
    unknown_utilization_seconds double precision,
    expected_since              timestamptz,
    last_sample                 timestamptz,
    simulated                   boolean
)
LANGUAGE sql STABLE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
SELECT
    e.node,
    e.gpu_id,
    100 * (1 - missed.seconds / gpuyard_store.seconds(e.due)) AS coverage_percent,
    missed.seconds AS missing_seconds,
    missed.gaps,
    gpuyard_store.seconds(missed.longest) AS longest_gap_seconds,
    lower(missed.longest) AS longest_gap_start,
    e.unknown_seconds AS unknown_utilization_seconds,
    lower(e.due) AS expected_since,
    e.last_sample,
    e.simulated
FROM gpuyard_store.expectation(since, until) e
CROSS JOIN LATERAL (
    SELECT
        coalesce(sum(gpuyard_store.seconds(gap)), 0) AS seconds,
        count(*) AS gaps,
        (array_agg(gap ORDER BY gpuyard_store.seconds(gap) DESC, gap))[1] AS longest
    FROM unnest(e.missing) gap
) missed
ORDER BY e.simulated, coverage_percent, e.gpu_id
$$;

COMMENT ON FUNCTION gpuyard.coverage IS
    'How much of the range each GPU was measured, least first. Samples are expected from its first one on: to '
    'the present from a producer, and to the last row of an import. unknown_utilization_seconds is measured time '
    'with no utilisation, as under MIG.';
