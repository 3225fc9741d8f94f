-- rollups_suffice says whether the owners' rollups can answer a question with this step and these terms of idleness.
CREATE OR REPLACE FUNCTION gpuyard_store.rollups_suffice(
    step          interval,
    idle_percent  double precision,
    shortest_idle interval
)
RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN step >= interval '1 hour'
   AND idle_percent = gpuyard_store.idle_below_percent()
   AND shortest_idle >= gpuyard_store.shortest_idle_spell();
