-- Generated from services/recorder/internal/blocks/views/further_rows.sql by `make generate`. DO NOT EDIT.
--
-- further_rows has a row for each further reading at each tick.
CREATE OR REPLACE VIEW gpuyard_store.further_rows AS
SELECT
    b.time,
    b.imported,
    l.node, l.gpu_id, l.parent_gpu_id, l.workload, l.simulated,
    r.reading,
    coalesce(
        (r.base + r.step
            * nullif(substring(b.further_bits FROM r.at FOR r.width)::bigint, 0))::float8 / 1000000,
        b.further_odd[l.odd_at + r.number]
    ) AS value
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
