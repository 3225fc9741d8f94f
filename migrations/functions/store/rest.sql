-- rest is what owners left of a sum: null if the sum is, and 0 where only rounding would remain.
CREATE OR REPLACE FUNCTION gpuyard_store.rest(whole double precision, taken double precision) RETURNS double precision LANGUAGE sql IMMUTABLE
RETURN CASE WHEN taken >= whole * (1 - 1e-9::float8) THEN 0 ELSE whole - coalesce(taken, 0) END;
