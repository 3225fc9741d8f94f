-- further_rows has a row for each further reading at each tick.
CREATE OR REPLACE VIEW gpuyard_store.further_rows AS
SELECT
    b.time,
    b.imported,
    l.node, l.gpu_id, l.parent_gpu_id, l.workload, l.simulated,
    r.reading,
    {{further}} AS value
FROM gpuyard_store.sample_blocks b
JOIN gpuyard_store.further_layouts l ON l.layout = b.further_layout AND get_bit(b.further_bits, l.present_at) <> 0
-- In a select list, several sets run side by side with no copy between.
CROSS JOIN LATERAL (
    SELECT
        generate_subscripts(l.readings, 1) AS number,
        unnest(l.readings) AS reading,
        unnest(l.ats) AS at,
        unnest(l.widths) AS width,
        unnest(l.steps) AS step,
        unnest(l.bases) AS base
) r;
