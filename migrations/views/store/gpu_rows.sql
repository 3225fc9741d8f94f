-- Generated from services/recorder/internal/blocks/views/gpu_rows.sql by `make generate`. DO NOT EDIT.
--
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
    coalesce(
        (coalesce(l.memory_used_bytes_base, -4096) + coalesce(l.memory_used_bytes_step, 4096)
            * nullif(substring(b.gpu_bits FROM l.memory_used_bytes_at FOR coalesce(l.memory_used_bytes_width, 28))::bigint, 0)),
        b.gpu_odd[l.odd_at + 1]::bigint
    ) AS memory_used_bytes,
    coalesce(
        (coalesce(l.utilization_percent_base, -1) + coalesce(l.utilization_percent_step, 1)
            * nullif(substring(b.gpu_bits FROM l.utilization_percent_at FOR coalesce(l.utilization_percent_width, 14))::bigint, 0))::float8 / 100,
        b.gpu_odd[l.odd_at + 2]
    ) AS utilization_percent,
    coalesce(
        (coalesce(l.memory_total_bytes_base, 0) + coalesce(l.memory_total_bytes_step, 0)
            * nullif(substring(b.gpu_bits FROM l.memory_total_bytes_at FOR coalesce(l.memory_total_bytes_width, 0))::bigint, 0)),
        b.gpu_odd[l.odd_at + 3]::bigint
    ) AS memory_total_bytes,
    coalesce(
        (coalesce(l.memory_copy_percent_base, -1) + coalesce(l.memory_copy_percent_step, 1)
            * nullif(substring(b.gpu_bits FROM l.memory_copy_percent_at FOR coalesce(l.memory_copy_percent_width, 14))::bigint, 0))::float8 / 100,
        b.gpu_odd[l.odd_at + 4]
    ) AS memory_copy_percent,
    coalesce(
        (coalesce(l.sm_active_percent_base, -1) + coalesce(l.sm_active_percent_step, 1)
            * nullif(substring(b.gpu_bits FROM l.sm_active_percent_at FOR coalesce(l.sm_active_percent_width, 14))::bigint, 0))::float8 / 100,
        b.gpu_odd[l.odd_at + 5]
    ) AS sm_active_percent,
    coalesce(
        (coalesce(l.tensor_active_percent_base, -1) + coalesce(l.tensor_active_percent_step, 1)
            * nullif(substring(b.gpu_bits FROM l.tensor_active_percent_at FOR coalesce(l.tensor_active_percent_width, 14))::bigint, 0))::float8 / 100,
        b.gpu_odd[l.odd_at + 6]
    ) AS tensor_active_percent,
    coalesce(
        (coalesce(l.power_watts_base, -1) + coalesce(l.power_watts_step, 1)
            * nullif(substring(b.gpu_bits FROM l.power_watts_at FOR coalesce(l.power_watts_width, 21))::bigint, 0))::float8 / 1000,
        b.gpu_odd[l.odd_at + 7]
    ) AS power_watts,
    coalesce(
        (coalesce(l.energy_joules_base, -1) + coalesce(l.energy_joules_step, 1)
            * nullif(substring(b.gpu_bits FROM l.energy_joules_at FOR coalesce(l.energy_joules_width, 36))::bigint, 0))::float8 / 1000,
        b.gpu_odd[l.odd_at + 8]
    ) AS energy_joules,
    coalesce(
        (coalesce(l.temperature_celsius_base, -100) + coalesce(l.temperature_celsius_step, 100)
            * nullif(substring(b.gpu_bits FROM l.temperature_celsius_at FOR coalesce(l.temperature_celsius_width, 11))::bigint, 0))::float8 / 1000,
        b.gpu_odd[l.odd_at + 9]
    ) AS temperature_celsius,
    coalesce(
        (coalesce(l.sm_clock_mhz_base, -1) + coalesce(l.sm_clock_mhz_step, 1)
            * nullif(substring(b.gpu_bits FROM l.sm_clock_mhz_at FOR coalesce(l.sm_clock_mhz_width, 14))::bigint, 0)),
        b.gpu_odd[l.odd_at + 10]::bigint
    ) AS sm_clock_mhz,
    coalesce(
        (coalesce(l.memory_clock_mhz_base, -1) + coalesce(l.memory_clock_mhz_step, 1)
            * nullif(substring(b.gpu_bits FROM l.memory_clock_mhz_at FOR coalesce(l.memory_clock_mhz_width, 14))::bigint, 0)),
        b.gpu_odd[l.odd_at + 11]::bigint
    ) AS memory_clock_mhz,
    coalesce(
        (coalesce(l.interval_ms_base, -1) + coalesce(l.interval_ms_step, 1)
            * nullif(substring(b.gpu_bits FROM l.interval_ms_at FOR coalesce(l.interval_ms_width, 22))::bigint, 0)),
        b.gpu_odd[l.odd_at + 12]::bigint
    ) AS interval_ms,
    (coalesce(l.allocated_base, -1) + coalesce(l.allocated_step, 1)
            * nullif(substring(b.gpu_bits FROM l.allocated_at FOR coalesce(l.allocated_width, 2))::bigint, 0)) <> 0 AS allocated,
    coalesce(
        ('{ok,throttled,faulty,stalled,lost,unmeasured}'::text[])[(coalesce(l.health_base, 0) + coalesce(l.health_step, 1)
            * nullif(substring(b.gpu_bits FROM l.health_at FOR coalesce(l.health_width, 3))::bigint, 0))],
        l.other_health
    ) AS health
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
    s.memory_used_bytes,
    s.utilization_percent,
    s.memory_total_bytes,
    s.memory_copy_percent,
    s.sm_active_percent,
    s.tensor_active_percent,
    s.power_watts,
    s.energy_joules,
    s.temperature_celsius,
    s.sm_clock_mhz,
    s.memory_clock_mhz,
    s.interval_ms,
    s.allocated,
    s.health
FROM gpuyard_store.gpu_samples s
LEFT JOIN gpuyard_store.devices d ON d.key = s.device
-- +upgrade End
;
