-- gpu_key lets millions of samples be sorted and joined by an integer.
CREATE OR REPLACE FUNCTION gpuyard_store.gpu_key(gpu_id text, simulated boolean) RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN hashtextextended(gpu_id, simulated::int);
