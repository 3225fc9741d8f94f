-- shortest_idle_spell is the length from which the rollups remember that an owner was idle.
-- Stored rollups were computed with it, so a change would also need them computed again.
CREATE OR REPLACE FUNCTION gpuyard_store.shortest_idle_spell()
RETURNS interval
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN interval '5 minutes';
