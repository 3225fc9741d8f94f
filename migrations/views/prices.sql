CREATE OR REPLACE VIEW gpuyard.prices AS
SELECT
    model,
    price AS price_per_gpu_hour
FROM gpuyard_store.prices;

CALL gpuyard_store.describe_view(
    'prices',
    'The prices that reports use, for all time. gpuyard db price sets them.',
    'model', 'Words of a GPU''s model, such as H100 or A100 80GB, or * for any. The price with the most words '
        'that all match wins.',
    'price_per_gpu_hour', 'In the operator''s own currency.'
);
