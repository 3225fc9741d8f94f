-- latest_gpu_rows has each device's latest sample in each layout, leaving out any dated over 5 minutes ahead.
CREATE OR REPLACE VIEW gpuyard_store.latest_gpu_rows AS
SELECT
    b.time,
    l.starts AS layout_starts,
    l.device,
    {{decoded gpus}}
FROM gpuyard_store.gpu_layouts l
CROSS JOIN LATERAL (
    SELECT time, gpu_bits, gpu_odd
    FROM gpuyard_store.sample_blocks
    WHERE gpu_layout = l.layout
      AND imported = l.imported
      AND packed = l.packed
      AND time >= l.starts
      AND time < least(l.starts + interval '{{gpus.Span.Hours}} hours', now() + interval '5 minutes')
      AND get_bit(gpu_bits, l.present_at) <> 0
    ORDER BY time DESC
    LIMIT 1
) b;
