-- Of the prices whose words are all in the GPU's name, the one with the most words wins.
-- The model * has no words, so it matches any GPU and comes last.
CREATE OR REPLACE FUNCTION gpuyard.price(gpu_name text)
RETURNS double precision
LANGUAGE sql STABLE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
SELECT p.price
FROM gpuyard_store.prices p
CROSS JOIN string_to_array(trim(gpuyard_store.words(p.model)), ' ') wanted
WHERE wanted <@ string_to_array(gpuyard_store.words(gpu_name), ' ')
ORDER BY cardinality(wanted) DESC, length(p.model) DESC, p.model
LIMIT 1
$$;

COMMENT ON FUNCTION gpuyard.price IS
    'The price of one GPU-hour on a model, from prices. Null if none matches.';
