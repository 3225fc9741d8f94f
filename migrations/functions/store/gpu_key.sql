-- gpu_key names a GPU by an integer, by which millions of samples are sorted and joined faster than by text.
-- A simulated GPU and a real one with the same id get different keys.
CREATE OR REPLACE FUNCTION gpuyard_store.gpu_key(gpu_id text, simulated boolean)
RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN hashtextextended(gpu_id, simulated::int);
