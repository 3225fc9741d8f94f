-- +goose Up
CREATE TABLE gpuyard_store.prices (
    model text NOT NULL CHECK (length(model) BETWEEN 1 AND 256),
    price double precision NOT NULL CHECK (price >= 0 AND price <= 1e9)
);

-- words pads a model's words with spaces, so that A10 is no part of A100.
CREATE FUNCTION gpuyard_store.words(model text) RETURNS text
LANGUAGE sql IMMUTABLE RETURN regexp_replace(' ' || lower(coalesce(model, '')) || ' ', '[^[:alnum:]]+', ' ', 'g');
CREATE UNIQUE INDEX ON gpuyard_store.prices (gpuyard_store.words(model));

CREATE VIEW gpuyard.prices AS SELECT model, price AS price_per_gpu_hour FROM gpuyard_store.prices;
CALL gpuyard_store.describe_view('prices', 'The prices that reports use, for all time. gpuyard db price sets them.',
    'model', 'Words of a GPU''s model, such as H100 or A100 80GB, or * for any. The price with the most words that all match wins.',
    'price_per_gpu_hour', 'In the operator''s own currency.');

-- +goose StatementBegin
CREATE FUNCTION gpuyard.price(gpu_name text) RETURNS double precision
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
SELECT p.price FROM gpuyard_store.prices p, string_to_array(trim(gpuyard_store.words(p.model)), ' ') wanted
WHERE wanted <@ string_to_array(gpuyard_store.words(gpu_name), ' ')
ORDER BY cardinality(wanted) DESC, length(p.model) DESC, p.model LIMIT 1
$$;
-- +goose StatementEnd
COMMENT ON FUNCTION gpuyard.price IS 'The price of one GPU-hour on a model, from prices. Null if none matches.';

-- +goose StatementBegin
CREATE FUNCTION gpuyard_store.require(ok boolean, problem text) RETURNS void LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    IF ok IS NOT TRUE THEN
        RAISE invalid_parameter_value USING MESSAGE = problem;
    END IF;
END $$;
-- +goose StatementEnd

CREATE FUNCTION gpuyard_store.require_range(since timestamptz, until timestamptz) RETURNS void LANGUAGE sql IMMUTABLE
RETURN gpuyard_store.require(since <= until, 'the range ends before it starts, or lacks an end: give since, then a later until');

-- rest is what owners left of a sum: null if the sum is, and 0 where only rounding would remain.
CREATE FUNCTION gpuyard_store.rest(whole double precision, taken double precision) RETURNS double precision LANGUAGE sql IMMUTABLE
RETURN CASE WHEN taken >= whole * (1 - 1e-9::float8) THEN 0 ELSE whole - coalesce(taken, 0) END;

-- +goose StatementBegin
CREATE FUNCTION gpuyard.usage(since timestamptz DEFAULT now() - interval '7 days', until timestamptz DEFAULT now(), group_by text DEFAULT 'workload')
RETURNS TABLE (name text, gpu_hours double precision, allocated_gpu_hours double precision, used_gpu_hours double precision,
               utilization_percent double precision, memory_gib_hours double precision, peak_memory_bytes bigint,
               energy_kwh double precision, cost double precision, unused_cost double precision, simulated boolean)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_custom_plan SET jit = off SET work_mem = '64MB' AS $$
#variable_conflict use_column
DECLARE
    by_place boolean := group_by IN ('node', 'gpu', 'model');
    label text := substring(group_by FROM '^label:(.+)$') || '=';
BEGIN
    PERFORM gpuyard_store.require_range(since, until);
    PERFORM gpuyard_store.require(by_place OR label IS NOT NULL OR group_by IN ('workload', 'scope', 'user'),
        format('usage cannot be grouped by %L: give workload, scope, user, label:KEY, node, gpu or model', group_by));
    RETURN QUERY
    WITH gpus AS (
        SELECT g.gpu_id, g.simulated, g.node, g.gpu_name, bool_and(g.imported) AS imported, sum(g.measured_seconds) AS seconds,
               sum(g.known_seconds) AS known, sum(g.used_seconds) AS used, sum(g.memory_byte_seconds) AS memory,
               max(g.peak_memory_bytes) AS peak, sum(g.energy_joules) AS energy
        FROM gpuyard_store.gpu_pieces(since, until, '1 hour', NULL) g WHERE g.parent_gpu_id IS NULL
        GROUP BY 1, 2, 3, 4
    ), owners AS (
        SELECT o.whole_gpu_id AS gpu_id, o.simulated, o.gpu_name, o.workload, o.user_name, sum(o.held_seconds) AS seconds,
               sum(o.known_seconds) AS known, sum(o.used_seconds) AS used, sum(o.memory_byte_seconds) AS memory,
               max(o.peak_memory_bytes) AS peak, sum(o.energy_joules) AS energy
        FROM gpuyard_store.owner_pieces(since, until, '1 hour', NULL) o
        GROUP BY 1, 2, 3, 4, 5
    ), taken AS (
        SELECT o.gpu_id, o.simulated, coalesce(o.gpu_name, '') AS gpu_name, sum(o.seconds) AS seconds, sum(o.known) AS known, sum(o.used) AS used,
               sum(o.memory) AS memory, sum(o.energy) AS energy
        FROM owners o GROUP BY 1, 2, 3
    ), labels AS (
        SELECT w.workload, w.simulated, min(substr(l, length(label) + 1)) AS value
        FROM gpuyard.workloads w, unnest(w.labels) l WHERE label IS NOT NULL AND starts_with(l, label) GROUP BY 1, 2
    ), parts AS (
        SELECT CASE group_by WHEN 'workload' THEN o.workload WHEN 'user' THEN o.user_name
                             WHEN 'scope' THEN substring(o.workload FROM '^[^:]*:([^/]*)/') ELSE l.value END AS name,
               false AS rest, o.simulated, o.gpu_name, o.seconds, o.seconds AS held, o.known, o.used, o.memory, o.peak, o.energy
        FROM owners o LEFT JOIN labels l USING (workload, simulated) WHERE NOT by_place
        UNION ALL
        -- A whole GPU, or what its owners left of it. A log of GPUs alone does not say whether anyone held them.
        SELECT CASE group_by WHEN 'node' THEN g.node WHEN 'gpu' THEN g.gpu_id WHEN 'model' THEN g.gpu_name ELSE '(no owner)' END,
               NOT by_place, g.simulated, g.gpu_name, gpuyard_store.rest(g.seconds, t.seconds * less),
               CASE WHEN t.seconds IS NOT NULL THEN t.seconds * (1 - less) WHEN NOT g.imported THEN 0 END,
               gpuyard_store.rest(g.known, t.known * less), gpuyard_store.rest(g.used, t.used * less),
               gpuyard_store.rest(g.memory, t.memory * less), CASE WHEN by_place OR t.seconds IS NULL THEN g.peak END,
               gpuyard_store.rest(g.energy, t.energy * less)
        FROM gpus g LEFT JOIN taken t ON (t.gpu_id, t.simulated, t.gpu_name) = (g.gpu_id, g.simulated, coalesce(g.gpu_name, '')),
             LATERAL (SELECT (NOT by_place)::int AS less) l
    ), priced AS MATERIALIZED (
        SELECT m.gpu_name, gpuyard.price(m.gpu_name) AS price FROM (SELECT DISTINCT coalesce(p.gpu_name, '') AS gpu_name FROM parts p) m
    )
    SELECT p.name, sum(p.seconds) / 3600, sum(p.held) / 3600, sum(p.used) / 3600,
           CASE WHEN sum(p.known) > 1e-3 THEN 100 * sum(p.used) / sum(p.known) END,
           sum(p.memory) / 3600 / 2 ^ 30, max(p.peak), sum(p.energy) / 3.6e6,
           CASE WHEN bool_and(c.price IS NOT NULL OR p.seconds < 1e-3) THEN sum(p.seconds * c.price) / 3600 END,
           CASE WHEN bool_and(c.price IS NOT NULL OR p.seconds < 1e-3) AND sum((p.known - p.used) * c.price) IS NOT NULL
                THEN greatest(sum((p.known - p.used) * c.price), 0) / 3600 END,
           p.simulated
    FROM parts p JOIN priced c ON c.gpu_name = coalesce(p.gpu_name, '')
    GROUP BY p.name, p.rest, p.simulated
    HAVING NOT p.rest OR sum(p.seconds) > 1e-3
    ORDER BY p.simulated, p.rest, round(sum(p.seconds)) DESC, p.name;
END $$;
-- +goose StatementEnd
COMMENT ON FUNCTION gpuyard.usage IS 'GPU-hours allocated and used, with memory, energy and cost. group_by is workload, scope, user, label:KEY, node, gpu or model. gpu_hours and cost add up to the whole fleet''s measured time in every grouping: among owners, the row (no owner) holds what nobody held. Cost is null while one of a row''s models has no price; unused_cost is the part that did no work.';

-- +goose StatementBegin
CREATE FUNCTION gpuyard.idle(since timestamptz DEFAULT now() - interval '7 days', until timestamptz DEFAULT now(),
                             below_percent double precision DEFAULT 5, at_least interval DEFAULT '30 minutes')
RETURNS TABLE (workload text, user_name text, gpus bigint, idle_gpu_hours double precision, longest_seconds double precision,
               idle_since timestamptz, memory_bytes bigint, cost double precision, gpu_ids text[], simulated boolean)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_custom_plan SET jit = off SET work_mem = '64MB' AS $$
#variable_conflict use_column
BEGIN
    PERFORM gpuyard_store.require_range(since, until);
    PERFORM gpuyard_store.require(below_percent > 0 AND below_percent <= 100, 'below_percent must be over 0 and at most 100');
    PERFORM gpuyard_store.require(at_least >= interval '0', 'at_least must not be negative');
    RETURN QUERY
    WITH spans AS (
        SELECT o.workload, o.gpu_id, o.simulated, o.user_name, o.gpu_name, o.interval_ms, o.peak_memory_bytes,
               CASE WHEN k.throughout THEN o.held_seconds / gpuyard_store.total_seconds(o.held) ELSE o.idle_share END AS share,
               unnest(CASE WHEN k.throughout THEN o.held WHEN NOT o.sealed OR below_percent >= 5 THEN o.idle END) AS span
        FROM gpuyard_store.owner_pieces(since, until, '1 hour', NULL, below_percent, at_least) o,
             LATERAL (SELECT below_percent <> 5 AND o.sealed AND o.peak_percent < below_percent
                             AND o.held_seconds > 0 AND o.known_seconds >= o.held_seconds * 0.999 AS throughout) k
    ), marked AS (
        SELECT s.*, coalesce(lower(s.span) - lag(upper(s.span)) OVER place > s.interval_ms * interval '0.5 ms', true) AS begins
        FROM spans s WINDOW place AS (PARTITION BY s.gpu_id COLLATE "C", s.workload COLLATE "C", s.simulated ORDER BY lower(s.span))
    ), numbered AS (
        SELECT m.*, sum(m.begins::int) OVER (PARTITION BY m.gpu_id COLLATE "C", m.workload COLLATE "C", m.simulated ORDER BY lower(m.span)) AS spell FROM marked m
    ), spells AS (
        SELECT n.workload, n.gpu_id, n.simulated, max(n.user_name) AS user_name, max(n.gpu_name) AS gpu_name,
               tstzrange(min(lower(n.span)), max(upper(n.span))) AS span, max(n.peak_memory_bytes) AS memory,
               sum(gpuyard_store.seconds(n.span) * n.share) AS seconds,
               max(upper(n.span)) + greatest(3 * max(n.interval_ms), 60000) * interval '1 ms' >= least(until, now()) AS ongoing
        FROM numbered n GROUP BY n.workload, n.gpu_id, n.simulated, n.spell
        HAVING max(upper(n.span)) - min(lower(n.span)) >= at_least
    ), places AS MATERIALIZED (
        SELECT s.workload, s.gpu_id, s.simulated, max(s.user_name) AS user_name, sum(s.seconds) AS seconds,
               max(gpuyard_store.seconds(s.span)) AS longest, max(lower(s.span)) FILTER (WHERE s.ongoing) AS idle_since,
               max(s.memory) AS memory, gpuyard.price(max(s.gpu_name)) AS price
        FROM spells s GROUP BY 1, 2, 3
    )
    SELECT p.workload, max(p.user_name), count(*), sum(p.seconds) / 3600, max(p.longest), min(p.idle_since), sum(p.memory)::bigint,
           CASE WHEN bool_and(p.price IS NOT NULL) THEN sum(p.seconds * p.price) / 3600 END, array_agg(p.gpu_id ORDER BY p.gpu_id), p.simulated
    FROM places p GROUP BY p.workload, p.simulated
    ORDER BY p.simulated, round(sum(p.seconds)) DESC, p.workload;
END $$;
-- +goose StatementEnd
COMMENT ON FUNCTION gpuyard.idle IS 'Owners that held a GPU while using under below_percent of it, for at_least without a break, display servers aside. Time that was not measured breaks a spell. idle_since is set if a spell runs to the end of the range. memory_bytes is the most that it held in those hours.';

-- +goose StatementBegin
CREATE FUNCTION gpuyard.rightsize(since timestamptz DEFAULT now() - interval '7 days', until timestamptz DEFAULT now())
RETURNS TABLE (workload text, user_name text, gpus bigint, gpu_hours double precision, asked_bytes bigint, peak_bytes bigint,
               peak_percent double precision, suggested_bytes bigint, preallocates boolean, simulated boolean)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_custom_plan SET jit = off SET work_mem = '64MB' AS $$
#variable_conflict use_column
BEGIN
    PERFORM gpuyard_store.require_range(since, until);
    RETURN QUERY
    WITH sizes AS (
        SELECT o.workload, o.simulated, max(o.user_name) AS user_name, count(DISTINCT o.gpu_id) AS gpus, sum(o.held_seconds) AS seconds,
               max(o.asked_bytes) AS asked, max(o.peak_memory_bytes) AS peak, max(o.memory_total_bytes) AS capacity,
               sum(o.memory_byte_seconds) / nullif(sum(o.memory_seconds), 0) AS mean
        FROM gpuyard_store.owner_pieces(since, until, '1 hour', NULL) o
        GROUP BY 1, 2 HAVING max(o.asked_bytes) > 0
    ), judged AS MATERIALIZED (
        SELECT s.*, CASE WHEN s.peak IS NOT NULL THEN (s.peak >= 0.85 * s.capacity AND s.mean >= 0.95 * s.peak) IS TRUE OR EXISTS (
                   SELECT FROM gpuyard_store.holdings h WHERE h.workload = s.workload AND h.simulated = s.simulated
                   AND h.program ~* 'vllm|sglang|trtllm|tritonserver|text-generation|lmdeploy') END AS preallocates
        FROM sizes s
    )
    SELECT j.workload, j.user_name, j.gpus, j.seconds / 3600, j.asked, j.peak, 100::float8 * j.peak / j.asked,
           CASE WHEN NOT j.preallocates AND j.peak > 0 THEN least(ceil(j.peak * 1.2 / 1073741824)::bigint << 30, j.capacity) END,
           j.preallocates, j.simulated
    FROM judged j
    ORDER BY j.simulated, (j.asked - j.peak) * j.seconds DESC NULLS LAST, j.workload;
END $$;
-- +goose StatementEnd
COMMENT ON FUNCTION gpuyard.rightsize IS 'Memory asked for on each GPU, by grant or as a scheduler''s whole GPU, against the peak measured on one. suggested_bytes is the peak and a fifth, rounded up to a GiB. preallocates marks an engine that takes its memory at start, whose peak says nothing of its need: a known one, or a job that holds a steady 85% of the GPU.';
