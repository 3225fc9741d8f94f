-- count_live_samples counts one GPU's live samples in a short range.
--
-- A plan for the range at hand would take it for empty, as it is later than the statistics, and read it for all GPUs.
CREATE OR REPLACE FUNCTION gpuyard_store.count_live_samples(gpu_id text, simulated boolean, since timestamptz, until timestamptz)
RETURNS bigint
LANGUAGE plpgsql STABLE
SET plan_cache_mode = force_generic_plan
AS $$
#variable_conflict use_variable
BEGIN
    RETURN (
        SELECT count(*)
        FROM gpuyard_store.devices d
        CROSS JOIN gpuyard_store.device_samples(d.key, since, until)
        WHERE d.gpu_id = gpu_id
          AND d.simulated = simulated
          AND NOT d.imported
    );
END $$;
