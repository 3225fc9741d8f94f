-- series_step returns the step that a chart gets. One under an hour divides an hour, and is
-- granted only where raw samples still exist and number at most 300,000.
CREATE OR REPLACE FUNCTION gpuyard_store.series_step(since timestamptz, until timestamptz, wanted interval, gpu_ids text[]) RETURNS interval
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_custom_plan AS $$
DECLARE
    seconds double precision := greatest(date_part('epoch', wanted), (date_part('epoch', until) - date_part('epoch', since)) / 10000, 1);
    fine boolean;
    cadence double precision;
BEGIN
    IF seconds <= 1800 THEN
        SELECT NOT bool_or(g.sealed) AND sum(g.samples * least(date_part('epoch', until - since) / 3600, 1)) <= 300000,
               min(g.measured_seconds / g.samples) INTO fine, cadence
        FROM gpuyard_store.gpu_hours g
        WHERE g.hour > since - interval '1 hour' AND g.hour < until AND (gpu_ids IS NULL OR g.gpu_id = ANY (gpu_ids));
        seconds := greatest(seconds, cadence * 0.95);
    END IF;
    IF seconds <= 1800 AND fine IS NOT FALSE THEN
        RETURN (SELECT min(s) FROM generate_series(1, 1800) s WHERE 3600 % s = 0 AND s >= seconds) * interval '1 second';
    END IF;
    RETURN ceil(seconds / 3600) * interval '1 hour';
END $$;
