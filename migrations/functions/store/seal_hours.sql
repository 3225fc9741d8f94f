-- The recorder calls seal_hours before it drops raw samples.
CREATE OR REPLACE FUNCTION gpuyard_store.seal_hours(since timestamptz, until timestamptz, imported boolean) RETURNS void LANGUAGE sql AS $$
    UPDATE gpuyard_store.gpu_hours g SET sealed = true WHERE g.hour >= since AND g.hour < until AND g.imported = $3 AND NOT g.sealed;
    UPDATE gpuyard_store.owner_hours o SET sealed = true, all_idle = NULL WHERE o.hour >= since AND o.hour < until AND o.imported = $3 AND NOT o.sealed;
$$;
