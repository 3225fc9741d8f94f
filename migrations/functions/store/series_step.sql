-- series_step returns the step that a chart gets: the one wanted, or the next longer that can be served.
-- A step under an hour divides an hour, and is given only where raw samples still exist and number at
-- most 300,000. Any other is a number of whole hours.
CREATE OR REPLACE FUNCTION gpuyard_store.series_step(
    since   timestamptz,
    until   timestamptz,
    wanted  interval,
    gpu_ids text[]
)
RETURNS interval
LANGUAGE plpgsql STABLE
SET plan_cache_mode = force_custom_plan
AS $$
DECLARE
    max_steps       CONSTANT integer := 10000;
    max_raw_samples CONSTANT integer := 300000;
    half_hour       CONSTANT integer := 1800; -- the longest step that divides an hour
    range_seconds   CONSTANT double precision := date_part('epoch', until) - date_part('epoch', since);

    seconds      double precision := greatest(date_part('epoch', wanted), range_seconds / max_steps, 1);
    can_read_raw boolean; -- null if nothing is rolled up yet
    cadence      double precision;
BEGIN
    IF seconds <= half_hour THEN
        SELECT
            NOT bool_or(g.sealed)
                AND sum(g.samples * least(date_part('epoch', until - since) / 3600, 1)) <= max_raw_samples,
            min(g.measured_seconds / g.samples)
        INTO can_read_raw, cadence
        FROM gpuyard_store.gpu_hours g
        WHERE g.hour > since - interval '1 hour'
          AND g.hour < until
          AND (gpu_ids IS NULL OR g.gpu_id = ANY (gpu_ids));

        -- A step is no shorter than the samples' cadence, less a little for their jitter.
        seconds := greatest(seconds, cadence * 0.95);
    END IF;

    IF seconds <= half_hour AND can_read_raw IS NOT FALSE THEN
        RETURN (
            SELECT min(s)
            FROM generate_series(1, half_hour) s
            WHERE 3600 % s = 0
              AND s >= seconds
        ) * interval '1 second';
    END IF;
    RETURN ceil(seconds / 3600) * interval '1 hour';
END $$;
