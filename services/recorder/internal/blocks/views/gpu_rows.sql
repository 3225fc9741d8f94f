-- gpu_rows has a row for each GPU or slice at each tick.
--
-- The test of presence is written with <>, which the planner takes to pass nearly all rows. The join to devices is an
-- outer one so that PostgreSQL drops it from a query that needs none of its columns.
CREATE OR REPLACE VIEW gpuyard_store.gpu_rows AS
SELECT
    b.time,
    b.imported,
    b.gpu_layout AS layout,
    l.starts AS layout_starts,
    l.device,
    d.node, d.gpu_id, d.parent_gpu_id, d.vendor, d.device_index, d.gpu_name, d.simulated,
    {{decoded gpus}}
FROM gpuyard_store.sample_blocks b
JOIN gpuyard_store.gpu_layouts l ON l.layout = b.gpu_layout AND get_bit(b.gpu_bits, l.present_at) <> 0
LEFT JOIN gpuyard_store.devices d ON d.key = l.device
-- +upgrade Begin
UNION ALL
SELECT
    s.time,
    s.imported,
    s.device AS layout,
    s.time AS layout_starts,
    s.device,
    d.node, d.gpu_id, d.parent_gpu_id, d.vendor, d.device_index, d.gpu_name, d.simulated,
    {{plain gpus}}
FROM gpuyard_store.gpu_samples s
LEFT JOIN gpuyard_store.devices d ON d.key = s.device
-- +upgrade End
;
