-- trend_rows has a row for each series of each trend.
CREATE OR REPLACE VIEW gpuyard_store.trend_rows AS
SELECT
    b.time,
    b.imported,
    l.node, l.gpu_id, l.parent_gpu_id, l.workload, l.simulated,
    {{decoded series}}
FROM gpuyard_store.trend_blocks b
JOIN gpuyard_store.trend_layouts l ON l.layout = b.trend_layout AND get_bit(b.trend_bits, l.present_at) <> 0
-- +upgrade Begin
UNION ALL
SELECT
    s.time,
    s.imported,
    s.node, s.gpu_id, s.parent_gpu_id, s.workload, s.simulated,
    {{plain series}}
FROM gpuyard_store.trends s
-- +upgrade End
;
