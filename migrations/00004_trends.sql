-- +goose Up
CREATE TABLE gpuyard_store.trends (
    time                           timestamptz NOT NULL,
    window_ms                      bigint NOT NULL,
    coverage                       double precision,
    mean_percent                   double precision,
    peak_percent                   double precision,
    level_percent                  double precision,
    slope_percent_per_hour         double precision,
    forecast_percent               double precision,
    forecast_error_percent         double precision,
    memory_used_bytes              bigint,
    memory_peak_bytes              bigint,
    memory_total_bytes             bigint,
    memory_growth_bytes_per_second double precision,
    seconds_until_full             double precision,
    ended                          boolean NOT NULL,
    simulated                      boolean NOT NULL,
    imported                       boolean NOT NULL,
    node                           text NOT NULL,
    gpu_id                         text NOT NULL,
    workload                       text,
    parent_gpu_id                  text,
    health                         text
) PARTITION BY LIST (imported);
CREATE INDEX ON gpuyard_store.trends (time);
CREATE INDEX ON gpuyard_store.trends (gpu_id, time);
CREATE TABLE gpuyard_store.trends_live PARTITION OF gpuyard_store.trends FOR VALUES IN (false) PARTITION BY RANGE (time);
CREATE TABLE gpuyard_store.trends_imported PARTITION OF gpuyard_store.trends FOR VALUES IN (true) PARTITION BY RANGE (time);

CREATE VIEW gpuyard.trends AS
SELECT time, node, gpu_id, workload, window_ms, coverage, mean_percent, peak_percent, level_percent,
       slope_percent_per_hour, forecast_percent, forecast_error_percent, memory_used_bytes, memory_peak_bytes,
       memory_total_bytes, memory_growth_bytes_per_second, seconds_until_full, ended, parent_gpu_id, health,
       simulated, imported
FROM gpuyard_store.trends;

CALL gpuyard_store.describe_view('trends', 'One row for each GPU in each window, and one for each workload on it.',
    'time', 'The end of the window.',
    'workload', 'The owner, or null for the GPU as a whole.',
    'window_ms', 'The window''s length.',
    'coverage', 'The measured share of the window, from 0 to 1.',
    'mean_percent', 'Utilisation, weighted by time.',
    'peak_percent', 'The highest utilisation sampled.',
    'level_percent', 'The mean, smoothed over windows.',
    'slope_percent_per_hour', 'How fast the level changes.',
    'forecast_percent', 'The mean expected of the next window.',
    'forecast_error_percent', 'The mean absolute error of recent forecasts.',
    'memory_used_bytes', 'Memory in use at the last sample.',
    'memory_peak_bytes', 'The most memory sampled.',
    'memory_total_bytes', 'The GPU''s capacity.',
    'memory_growth_bytes_per_second', 'How fast memory grows, smoothed over windows.',
    'seconds_until_full', 'How long the GPU''s free memory lasts at that growth. Null unless memory grows steadily.',
    'ended', 'True if the GPU or workload was missing from the window''s last measurement.',
    'health', 'On a GPU''s own row, its state at the window''s last measurement.');
