-- rest is what a GPU's owners left of one of its sums. It is null if the sum is, and 0 where only
-- a rounding error would remain.
CREATE OR REPLACE FUNCTION gpuyard_store.rest(whole double precision, taken double precision)
RETURNS double precision
LANGUAGE sql IMMUTABLE
RETURN CASE
    WHEN taken >= whole * (1 - 1e-9::float8) THEN 0
    ELSE whole - coalesce(taken, 0)
END;
