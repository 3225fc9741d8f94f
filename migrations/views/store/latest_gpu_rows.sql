-- Generated from services/recorder/internal/blocks/views/latest_gpu_rows.sql by `make generate`. DO NOT EDIT.
--
-- latest_gpu_rows has each device's latest sample in each layout, leaving out any dated over 5 minutes ahead.
CREATE OR REPLACE VIEW gpuyard_store.latest_gpu_rows AS
SELECT
    b.time,
    l.starts AS layout_starts,
    l.device,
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
FROM gpuyard_store.gpu_layouts l
CROSS JOIN LATERAL (
    SELECT time, gpu_bits, gpu_odd
    FROM gpuyard_store.sample_blocks
    WHERE gpu_layout = l.layout
      AND imported = l.imported
      AND packed = l.packed
      AND time >= l.starts
      AND time < least(l.starts + interval '6 hours', now() + interval '5 minutes')
      AND get_bit(gpu_bits, l.present_at) <> 0
    ORDER BY time DESC
    LIMIT 1
) b;
