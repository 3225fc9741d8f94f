-- Generated from services/recorder/internal/blocks/views/owner_rows.sql by `make generate`. DO NOT EDIT.
--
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
    coalesce(
        (coalesce(l.interval_ms_base, -1) + coalesce(l.interval_ms_step, 1)
            * nullif(substring(b.owner_bits FROM l.interval_ms_at FOR coalesce(l.interval_ms_width, 22))::bigint, 0)),
        b.owner_odd[l.odd_at + 1]::bigint
    ) AS interval_ms,
    coalesce(
        (coalesce(l.memory_used_bytes_base, -4096) + coalesce(l.memory_used_bytes_step, 4096)
            * nullif(substring(b.owner_bits FROM l.memory_used_bytes_at FOR coalesce(l.memory_used_bytes_width, 28))::bigint, 0)),
        b.owner_odd[l.odd_at + 2]::bigint
    ) AS memory_used_bytes,
    coalesce(
        (coalesce(l.utilization_percent_base, -1) + coalesce(l.utilization_percent_step, 1)
            * nullif(substring(b.owner_bits FROM l.utilization_percent_at FOR coalesce(l.utilization_percent_width, 14))::bigint, 0))::float8 / 100,
        b.owner_odd[l.odd_at + 3]
    ) AS utilization_percent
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
    s.interval_ms,
    s.memory_used_bytes,
    s.utilization_percent
FROM gpuyard_store.plain_owner_samples s
LEFT JOIN gpuyard_store.holdings h ON h.key = s.holding
-- +upgrade End
;
