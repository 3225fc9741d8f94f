CREATE OR REPLACE FUNCTION gpuyard.coverage_gaps(
    since timestamptz DEFAULT now() - interval '7 days',
    until timestamptz DEFAULT now()
)
RETURNS TABLE (
    node            text,
    starts          timestamptz,
    ends            timestamptz,
    missing_seconds double precision,
    gpus            bigint,
    gpu_ids         text[],
    simulated       boolean
)
LANGUAGE sql STABLE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
SELECT
    e.node,
    lower(gap) AS starts,
    upper(gap) AS ends,
    gpuyard_store.seconds(gap) AS missing_seconds,
    count(*) AS gpus,
    array_agg(e.gpu_id ORDER BY e.gpu_id) AS gpu_ids,
    e.simulated
FROM gpuyard_store.expectation(since, until) e
CROSS JOIN unnest(e.missing) gap
GROUP BY e.node, e.simulated, gap
ORDER BY e.simulated, missing_seconds DESC, starts, e.node
$$;

COMMENT ON FUNCTION gpuyard.coverage_gaps IS
    'Each span that coverage counts as missing, longest first, with the node''s GPUs that share it. The view '
    'gaps names events that a stream or a spool dropped.';
