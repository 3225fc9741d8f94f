-- among returns the GPUs that are also wanted. A null list wants them all.
CREATE OR REPLACE FUNCTION gpuyard_store.among(gpu_ids text[], wanted text[])
RETURNS text[]
LANGUAGE sql IMMUTABLE
RETURN CASE
    WHEN wanted IS NULL THEN gpu_ids
    ELSE ARRAY(SELECT unnest(gpu_ids) INTERSECT SELECT unnest(wanted))
END;
