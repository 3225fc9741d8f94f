-- owner_rows has a row for each process and each allocation at each tick. An allocation has no process_id.
-- Its joins are written as those of gpu_rows are.
CREATE OR REPLACE VIEW gpuyard_store.owner_rows AS
SELECT
    b.time,
    b.imported,
    b.owner_layout AS layout,
    l.starts AS layout_starts,
    l.holding,
    h.node, h.gpu_id, h.parent_gpu_id, h.vendor, h.device_index, h.simulated,
    h.workload, h.user_name, h.program, h.grant_id, h.source, h.controller, h.labels,
    l.process_id,
    {{decoded owners}}
FROM gpuyard_store.sample_blocks b
JOIN gpuyard_store.owner_layouts l ON l.layout = b.owner_layout AND get_bit(b.owner_bits, l.present_at) <> 0
LEFT JOIN gpuyard_store.holdings h ON h.key = l.holding
-- +upgrade Begin
UNION ALL
SELECT
    s.time,
    s.imported,
    s.holding AS layout,
    s.time AS layout_starts,
    s.holding,
    h.node, h.gpu_id, h.parent_gpu_id, h.vendor, h.device_index, h.simulated,
    h.workload, h.user_name, h.program, h.grant_id, h.source, h.controller, h.labels,
    s.process_id,
    {{plain owners}}
FROM gpuyard_store.plain_owner_samples s
LEFT JOIN gpuyard_store.holdings h ON h.key = s.holding
-- +upgrade End
;
