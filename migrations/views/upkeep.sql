CREATE OR REPLACE VIEW gpuyard.upkeep AS
SELECT task, subject, first_failed, last_failed, error
FROM gpuyard_store.upkeep_failures

UNION ALL

SELECT w.task, w.subject, NULL AS first_failed, NULL AS last_failed, NULL AS error
FROM (
    SELECT 'repair' AS task, to_char(day AT TIME ZONE 'UTC', 'YYYY-MM-DD') AS subject
    FROM gpuyard_store.unrepaired_days
    UNION ALL
    SELECT 'upgrade' AS task, series || ' from ' || to_char(starts AT TIME ZONE 'UTC', 'YYYY-MM-DD') AS subject
    FROM gpuyard_store.partitions
    WHERE series IN ('samples', 'imports', 'trends')
) w
WHERE NOT EXISTS (SELECT FROM gpuyard_store.upkeep_failures f WHERE f.task = w.task AND f.subject = w.subject);

CALL gpuyard_store.describe_view(
    'upkeep',
    'One row for each piece of the recorder''s upkeep that is failing, and for what an earlier release stored '
    'that awaits its repair or its upgrade. It is empty when all is well.',
    'task', 'rollup, expire, pack, repair, upgrade or reconcile.',
    'subject', 'What it works on, such as an hour or a day, in UTC.',
    'first_failed', 'When it began to fail. Null if it only waits its turn.',
    'last_failed', 'When it was last tried.',
    'error', 'Why that failed.'
);
