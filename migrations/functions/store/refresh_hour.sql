-- refresh_hour makes an hour's rollups count its samples before until. summed and late come from progress.
CREATE OR REPLACE FUNCTION gpuyard_store.refresh_hour(
    hour     timestamptz,
    imported boolean,
    summed   timestamptz,
    until    timestamptz,
    late     text[]
)
RETURNS void
LANGUAGE plpgsql
SET plan_cache_mode = force_custom_plan
AS $$
#variable_conflict use_variable
DECLARE
    -- The GPUs whose rows change: only the late ones if the watermark stays, and otherwise null for all.
    changed text[] := CASE WHEN summed > hour AND summed = until THEN late END;
BEGIN
    IF changed = '{}' THEN
        RETURN;
    END IF;

    -- This is one statement, so that both rollups see the same samples, and the rows that they replace.
    WITH old_gpus AS (
        DELETE FROM gpuyard_store.gpu_hours g
        WHERE g.hour = hour
          AND g.imported = imported
          AND NOT g.sealed
          AND (changed IS NULL OR coalesce(g.parent_gpu_id, g.gpu_id) = ANY (changed))
    ),
    old_owners AS (
        DELETE FROM gpuyard_store.owner_hours o
        WHERE o.hour = hour
          AND o.imported = imported
          AND NOT o.sealed
          AND (changed IS NULL OR o.whole_gpu_id = ANY (changed))
    ),
    new_gpus AS (
        INSERT INTO gpuyard_store.gpu_hours
        SELECT * FROM gpuyard_store.resume_gpus(hour, imported, summed, until, late, changed)
    )
    INSERT INTO gpuyard_store.owner_hours
    SELECT * FROM gpuyard_store.resume_owners(hour, imported, summed, until, late, changed);

    -- Where an import overlaps live samples of the same GPU, the live ones count. Those have just
    -- changed, so the import's hour is summed again.
    IF NOT imported AND EXISTS (
        SELECT
        FROM gpuyard_store.gpu_hours file
        JOIN gpuyard_store.gpu_hours live USING (gpu_id)
        WHERE file.hour = hour
          AND live.hour = hour
          AND file.imported
          AND NOT file.sealed
          AND NOT live.imported
          AND file.covered && live.covered
    ) THEN
        PERFORM gpuyard_store.refresh_hour(hour, true, hour, hour + interval '1 hour', '{}');
    END IF;
END $$;
