-- seal_hours marks rollups as final. The recorder calls it before it drops their raw samples.
-- A sealed row is never computed again: later samples for its hour make a second row.
CREATE OR REPLACE FUNCTION gpuyard_store.seal_hours(since timestamptz, until timestamptz, imported boolean)
RETURNS void
LANGUAGE sql
AS $$
UPDATE gpuyard_store.gpu_hours g
SET sealed = true
WHERE g.hour >= since
  AND g.hour < until
  AND g.imported = seal_hours.imported
  AND NOT g.sealed;

UPDATE gpuyard_store.owner_hours o
SET sealed = true, all_idle = NULL
WHERE o.hour >= since
  AND o.hour < until
  AND o.imported = seal_hours.imported
  AND NOT o.sealed;
$$;
