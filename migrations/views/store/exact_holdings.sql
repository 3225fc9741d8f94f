-- exact_holdings adds to each holding the time of its last sample, which last_seen lags while the holding is open.
CREATE OR REPLACE VIEW gpuyard_store.exact_holdings AS
SELECT h.*, e.last_sample
FROM gpuyard_store.holdings h
CROSS JOIN LATERAL (
    SELECT
        CASE
            WHEN h.open_until IS NULL THEN h.last_seen
            ELSE coalesce(
                (
                    SELECT b.time
                    FROM gpuyard_store.owner_layouts l
                    CROSS JOIN LATERAL (
                        SELECT time
                        FROM gpuyard_store.sample_blocks
                        WHERE owner_layout = l.layout
                          AND imported = l.imported
                          AND packed = l.packed
                          AND time >= greatest(l.starts, h.last_seen)
                          AND time < l.starts + interval '1 hour' -- the span of an owners' layout
                          AND get_bit(owner_bits, l.present_at) <> 0
                        ORDER BY time DESC
                        LIMIT 1
                    ) b
                    WHERE l.holding = h.key
                      AND l.starts > h.last_seen - interval '1 hour'
                    ORDER BY l.starts DESC, b.time DESC
                    LIMIT 1
                ),
                h.last_seen
            )
        END AS last_sample
    OFFSET 0 -- or it would be looked up once for each mention
) e;
