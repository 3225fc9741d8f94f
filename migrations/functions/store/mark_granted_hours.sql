-- A grant that is recorded after its samples changes who held the GPU from then on. Hours that are
-- already marked are marked again, because a refresh may be reading them now.
CREATE OR REPLACE FUNCTION gpuyard_store.mark_granted_hours() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    since timestamptz;
    granted text[];
    changed text[];
    times timestamptz[];
BEGIN
    SELECT min(a.time) - interval '1 hour', array_agg(DISTINCT gpu_id) INTO since, granted
    FROM added a, unnest(a.gpu_ids) gpu_id WHERE a.action IN ('granted', 'released', 'expired');
    SELECT array_agg(n.node), array_agg(n.time) INTO changed, times
    FROM (SELECT place.node, min(a.time) AS time
          FROM added a, LATERAL (SELECT a.node UNION SELECT d.node FROM gpuyard_store.devices d WHERE d.gpu_id = ANY (a.gpu_ids)) place
          WHERE a.action IN ('granted', 'released', 'expired') GROUP BY 1) n;
    INSERT INTO gpuyard_store.dirty_hours (hour, imported, nodes, earliest)
    SELECT h.hour, false, changed, times FROM (
        SELECT hour FROM gpuyard_store.gpu_hours WHERE gpu_id = ANY (granted) AND hour > since AND NOT imported AND NOT sealed
        UNION
        SELECT hour FROM gpuyard_store.dirty_hours WHERE hour > since AND NOT imported) h;
    RETURN NULL;
END $$;
