CREATE OR REPLACE VIEW gpuyard.trends AS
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
