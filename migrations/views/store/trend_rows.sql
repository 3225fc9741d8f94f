-- Generated from services/recorder/internal/blocks/views/trend_rows.sql by `make generate`. DO NOT EDIT.
--
-- trend_rows has a row for each series of each trend.
CREATE OR REPLACE VIEW gpuyard_store.trend_rows AS
SELECT
    b.time,
    b.imported,
    l.node, l.gpu_id, l.parent_gpu_id, l.workload, l.simulated,
    coalesce(
        (coalesce(l.window_ms_base, 0) + coalesce(l.window_ms_step, 0)
            * nullif(substring(b.trend_bits FROM l.window_ms_at FOR coalesce(l.window_ms_width, 0))::bigint, 0)),
        b.trend_odd[l.odd_at + 1]::bigint
    ) AS window_ms,
    coalesce(
        (coalesce(l.coverage_base, -1) + coalesce(l.coverage_step, 1)
            * nullif(substring(b.trend_bits FROM l.coverage_at FOR coalesce(l.coverage_width, 14))::bigint, 0))::float8 / 10000,
        b.trend_odd[l.odd_at + 2]
    ) AS coverage,
    coalesce(
        (coalesce(l.mean_percent_base, -1) + coalesce(l.mean_percent_step, 1)
            * nullif(substring(b.trend_bits FROM l.mean_percent_at FOR coalesce(l.mean_percent_width, 14))::bigint, 0))::float8 / 100,
        b.trend_odd[l.odd_at + 3]
    ) AS mean_percent,
    coalesce(
        (coalesce(l.peak_percent_base, -1) + coalesce(l.peak_percent_step, 1)
            * nullif(substring(b.trend_bits FROM l.peak_percent_at FOR coalesce(l.peak_percent_width, 14))::bigint, 0))::float8 / 100,
        b.trend_odd[l.odd_at + 4]
    ) AS peak_percent,
    coalesce(
        (coalesce(l.level_percent_base, -1) + coalesce(l.level_percent_step, 1)
            * nullif(substring(b.trend_bits FROM l.level_percent_at FOR coalesce(l.level_percent_width, 14))::bigint, 0))::float8 / 100,
        b.trend_odd[l.odd_at + 5]
    ) AS level_percent,
    coalesce(
        (coalesce(l.slope_percent_per_hour_base, -1048577) + coalesce(l.slope_percent_per_hour_step, 1)
            * nullif(substring(b.trend_bits FROM l.slope_percent_per_hour_at FOR coalesce(l.slope_percent_per_hour_width, 21))::bigint, 0))::float8 / 100,
        b.trend_odd[l.odd_at + 6]
    ) AS slope_percent_per_hour,
    coalesce(
        (coalesce(l.forecast_percent_base, -1) + coalesce(l.forecast_percent_step, 1)
            * nullif(substring(b.trend_bits FROM l.forecast_percent_at FOR coalesce(l.forecast_percent_width, 14))::bigint, 0))::float8 / 100,
        b.trend_odd[l.odd_at + 7]
    ) AS forecast_percent,
    coalesce(
        (coalesce(l.forecast_error_percent_base, -1) + coalesce(l.forecast_error_percent_step, 1)
            * nullif(substring(b.trend_bits FROM l.forecast_error_percent_at FOR coalesce(l.forecast_error_percent_width, 14))::bigint, 0))::float8 / 100,
        b.trend_odd[l.odd_at + 8]
    ) AS forecast_error_percent,
    coalesce(
        (coalesce(l.memory_used_bytes_base, -4096) + coalesce(l.memory_used_bytes_step, 4096)
            * nullif(substring(b.trend_bits FROM l.memory_used_bytes_at FOR coalesce(l.memory_used_bytes_width, 28))::bigint, 0)),
        b.trend_odd[l.odd_at + 9]::bigint
    ) AS memory_used_bytes,
    coalesce(
        (coalesce(l.memory_peak_bytes_base, -4096) + coalesce(l.memory_peak_bytes_step, 4096)
            * nullif(substring(b.trend_bits FROM l.memory_peak_bytes_at FOR coalesce(l.memory_peak_bytes_width, 28))::bigint, 0)),
        b.trend_odd[l.odd_at + 10]::bigint
    ) AS memory_peak_bytes,
    coalesce(
        (coalesce(l.memory_total_bytes_base, 0) + coalesce(l.memory_total_bytes_step, 0)
            * nullif(substring(b.trend_bits FROM l.memory_total_bytes_at FOR coalesce(l.memory_total_bytes_width, 0))::bigint, 0)),
        b.trend_odd[l.odd_at + 11]::bigint
    ) AS memory_total_bytes,
    coalesce(
        (coalesce(l.memory_growth_bytes_per_second_base, -137438953473) + coalesce(l.memory_growth_bytes_per_second_step, 1)
            * nullif(substring(b.trend_bits FROM l.memory_growth_bytes_per_second_at FOR coalesce(l.memory_growth_bytes_per_second_width, 38))::bigint, 0))::float8 / 100,
        b.trend_odd[l.odd_at + 12]
    ) AS memory_growth_bytes_per_second,
    coalesce(
        (coalesce(l.seconds_until_full_base, -1) + coalesce(l.seconds_until_full_step, 1)
            * nullif(substring(b.trend_bits FROM l.seconds_until_full_at FOR coalesce(l.seconds_until_full_width, 24))::bigint, 0))::float8 / 100,
        b.trend_odd[l.odd_at + 13]
    ) AS seconds_until_full,
    (coalesce(l.ended_base, -1) + coalesce(l.ended_step, 1)
            * nullif(substring(b.trend_bits FROM l.ended_at FOR coalesce(l.ended_width, 2))::bigint, 0)) <> 0 AS ended,
    coalesce(
        ('{ok,throttled,faulty,stalled,lost,unmeasured}'::text[])[(coalesce(l.health_base, 0) + coalesce(l.health_step, 1)
            * nullif(substring(b.trend_bits FROM l.health_at FOR coalesce(l.health_width, 3))::bigint, 0))],
        l.other_health
    ) AS health
FROM gpuyard_store.trend_blocks b
JOIN gpuyard_store.trend_layouts l ON l.layout = b.trend_layout AND get_bit(b.trend_bits, l.present_at) <> 0
-- +upgrade Begin
UNION ALL
SELECT
    s.time,
    s.imported,
    s.node, s.gpu_id, s.parent_gpu_id, s.workload, s.simulated,
    s.window_ms,
    s.coverage,
    s.mean_percent,
    s.peak_percent,
    s.level_percent,
    s.slope_percent_per_hour,
    s.forecast_percent,
    s.forecast_error_percent,
    s.memory_used_bytes,
    s.memory_peak_bytes,
    s.memory_total_bytes,
    s.memory_growth_bytes_per_second,
    s.seconds_until_full,
    s.ended,
    s.health
FROM gpuyard_store.trends s
-- +upgrade End
;
