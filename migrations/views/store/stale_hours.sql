-- stale_hours lists, each once, the hours whose unsealed rollups reports cannot take as they are.
CREATE OR REPLACE VIEW gpuyard_store.stale_hours AS
SELECT d.hour, d.imported
FROM gpuyard_store.dirty_hours d

UNION

-- An import yields to live samples of the same GPU, so new ones outdate its rollups too.
SELECT d.hour, true
FROM (SELECT DISTINCT hour FROM gpuyard_store.dirty_hours WHERE NOT imported) d
JOIN gpuyard_store.partitions p
  ON p.series IN ('imports', 'written imports', 'packed imports')
 AND p.starts <= d.hour
 AND d.hour < p.ends
WHERE EXISTS (
    SELECT
    FROM gpuyard_store.gpu_hours g
    WHERE g.hour = d.hour
      AND g.imported
      AND NOT g.sealed
      AND EXISTS (SELECT FROM gpuyard_store.devices live WHERE live.gpu_id = g.gpu_id AND NOT live.imported)
    OFFSET 0 -- keeps this a probe for each hour, and no join with all the rollups
);
