-- idle_below_percent is the part of a GPU under which an owner counts as idle in the rollups.
--
-- A test keeps it equal to fleet.IdleBelowPercent and to the default in the released signature of gpuyard.idle.
-- Stored rollups were computed with it, so a change would also need them computed again.
CREATE OR REPLACE FUNCTION gpuyard_store.idle_below_percent()
RETURNS double precision
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN 5;
