CREATE OR REPLACE VIEW gpuyard.gpu_readings AS
SELECT
    time,
    node,
    gpu_id,
    reading,
    value,
    simulated,
    workload,
    parent_gpu_id,
    imported
FROM gpuyard_store.further_rows;

CALL gpuyard_store.describe_view(
    'gpu_readings',
    'One row for each further reading of a GPU, a host or a workload at each tick, in no order. What was not measured '
        'has no row, and what has a column in gpu_samples has none either.',
    'time', 'When it was read. It equals the time of that tick''s rows in gpu_samples.',
    'gpu_id', 'The GPU or MIG slice. Null for a reading of the host or of a workload.',
    'reading', 'Its key in the event reference, such as memory_temperature_celsius. One that ends in _total is a '
        'counter, which restarts with the driver.',
    'value', 'In the unit that the key names.',
    'workload', 'The owner whose share of the host this is. Null for a reading of a GPU or of the host.'
);
