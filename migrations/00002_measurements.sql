-- +goose Up
-- What does not change from tick to tick is stored once. The key is a hash of the other columns,
-- so a GPU whose index changes at a reboot gets a second row.
CREATE TABLE gpuyard_store.devices (
    key           bigint PRIMARY KEY,
    node          text NOT NULL,
    gpu_id        text NOT NULL,
    parent_gpu_id text,
    vendor        text,
    device_index  bigint,
    gpu_name      text,
    pci_address   text,
    simulated     boolean NOT NULL,
    imported      boolean NOT NULL
);
CREATE INDEX ON gpuyard_store.devices (gpu_id);
CREATE INDEX ON gpuyard_store.devices (node);

-- A holding ties an owner to a GPU: by running a program there, or by a scheduler's allocation.
-- The key is a hash of the columns down to imported. Each batch brings the rest up to date, and
-- none of those has an index. That keeps an update on its page, given room for two batches' versions.
CREATE TABLE gpuyard_store.holdings (
    key               bigint PRIMARY KEY,
    node              text NOT NULL,
    gpu_id            text NOT NULL,
    parent_gpu_id     text,
    vendor            text,
    device_index      bigint,
    workload          text,
    user_name         text,
    program           text,
    grant_id          text,
    source            text, -- the scheduler, and null for processes
    simulated         boolean NOT NULL,
    imported          boolean NOT NULL,
    controller        text,
    labels            text[],
    first_seen        timestamptz NOT NULL,
    last_seen         timestamptz NOT NULL,
    interval_ms       bigint,
    peak_memory_bytes bigint, -- of all the workload's processes on this GPU at one tick
    grant_peak_bytes  bigint  -- likewise, of all the grant's
) WITH (fillfactor = 30);
CREATE INDEX ON gpuyard_store.holdings (gpu_id);
CREATE INDEX ON gpuyard_store.holdings (workload);
CREATE INDEX ON gpuyard_store.holdings (grant_id) WHERE grant_id IS NOT NULL;

-- Live and imported samples expire on different terms, so each has its own partitions.
CREATE TABLE gpuyard_store.gpu_samples (
    time                  timestamptz NOT NULL,
    device                bigint NOT NULL,
    interval_ms           bigint,
    utilization_percent   double precision,
    memory_used_bytes     bigint,
    memory_total_bytes    bigint,
    memory_copy_percent   double precision,
    sm_active_percent     double precision,
    tensor_active_percent double precision,
    power_watts           double precision,
    energy_joules         double precision,
    temperature_celsius   double precision,
    sm_clock_mhz          bigint,
    memory_clock_mhz      bigint,
    allocated             boolean,
    imported              boolean NOT NULL,
    health                text
) PARTITION BY LIST (imported);
CREATE INDEX ON gpuyard_store.gpu_samples (device, time);
CREATE INDEX ON gpuyard_store.gpu_samples (time);
CREATE TABLE gpuyard_store.gpu_samples_live PARTITION OF gpuyard_store.gpu_samples FOR VALUES IN (false) PARTITION BY RANGE (time);
CREATE TABLE gpuyard_store.gpu_samples_imported PARTITION OF gpuyard_store.gpu_samples FOR VALUES IN (true) PARTITION BY RANGE (time);

CREATE TABLE gpuyard_store.process_samples (
    time                timestamptz NOT NULL,
    holding             bigint NOT NULL,
    interval_ms         bigint,
    process_id          bigint NOT NULL,
    memory_used_bytes   bigint,
    utilization_percent double precision,
    imported            boolean NOT NULL
) PARTITION BY LIST (imported);
CREATE INDEX ON gpuyard_store.process_samples (holding, time);
CREATE INDEX ON gpuyard_store.process_samples (time);
CREATE TABLE gpuyard_store.process_samples_live PARTITION OF gpuyard_store.process_samples FOR VALUES IN (false) PARTITION BY RANGE (time);
CREATE TABLE gpuyard_store.process_samples_imported PARTITION OF gpuyard_store.process_samples FOR VALUES IN (true) PARTITION BY RANGE (time);

CREATE TABLE gpuyard_store.allocation_samples (
    time        timestamptz NOT NULL,
    holding     bigint NOT NULL,
    interval_ms bigint,
    imported    boolean NOT NULL
) PARTITION BY LIST (imported);
CREATE INDEX ON gpuyard_store.allocation_samples (holding, time);
CREATE INDEX ON gpuyard_store.allocation_samples (time);
CREATE TABLE gpuyard_store.allocation_samples_live PARTITION OF gpuyard_store.allocation_samples FOR VALUES IN (false) PARTITION BY RANGE (time);
CREATE TABLE gpuyard_store.allocation_samples_imported PARTITION OF gpuyard_store.allocation_samples FOR VALUES IN (true) PARTITION BY RANGE (time);

-- The joins are outer so that PostgreSQL drops them from a query that needs no name.
CREATE VIEW gpuyard.gpu_samples AS
SELECT s.time, d.node, d.gpu_id, d.vendor, d.device_index,
       s.utilization_percent, s.memory_used_bytes, s.memory_total_bytes, s.power_watts, s.temperature_celsius,
       s.interval_ms, s.health, s.allocated, d.gpu_name, d.parent_gpu_id,
       s.memory_copy_percent, s.sm_active_percent, s.tensor_active_percent, s.energy_joules,
       s.sm_clock_mhz, s.memory_clock_mhz, d.simulated, s.imported
FROM gpuyard_store.gpu_samples s
LEFT JOIN gpuyard_store.devices d ON d.key = s.device;

CALL gpuyard_store.describe_view('gpu_samples', 'One row for each GPU or MIG slice at each tick, in no order. What was not measured is null.',
    'time', 'When the readings were taken.',
    'utilization_percent', 'The share of the interval in which a kernel ran, from 0 to 100.',
    'memory_used_bytes', 'Memory in use, less what the driver reserves.',
    'memory_total_bytes', 'The GPU''s capacity.',
    'power_watts', 'The board''s draw.',
    'temperature_celsius', 'The die''s temperature.',
    'health', 'ok, throttled, faulty, stalled or lost. Null in an import.',
    'allocated', 'Whether a scheduler had given the GPU to an owner; allocation_samples says to whom. Null if unknown.',
    'memory_copy_percent', 'The share of time spent reading or writing memory.',
    'sm_active_percent', 'The share of multiprocessors that had work.',
    'tensor_active_percent', 'The share of time in which tensor cores worked.',
    'energy_joules', 'A counter of energy used, which restarts with the driver.',
    'sm_clock_mhz', 'The multiprocessors'' clock.',
    'memory_clock_mhz', 'The memory''s clock.');

CREATE VIEW gpuyard.process_samples AS
SELECT s.time, h.node, h.gpu_id, s.process_id, h.workload, h.user_name,
       s.memory_used_bytes, s.utilization_percent, s.interval_ms,
       h.program, h.grant_id, h.controller, h.labels, h.vendor, h.device_index, h.parent_gpu_id, h.simulated, s.imported
FROM gpuyard_store.process_samples s
LEFT JOIN gpuyard_store.holdings h ON h.key = s.holding;

CALL gpuyard_store.describe_view('process_samples', 'One row for each process on each GPU at each tick, in no order.',
    'time', 'When the readings were taken. It equals the time of that tick''s row in gpu_samples.',
    'process_id', 'The PID in the host''s namespace.',
    'memory_used_bytes', 'What the process held on this GPU.',
    'utilization_percent', 'The process''s share of this GPU over the interval, from 0 to 100.',
    'program', 'The executable''s name, without path or arguments.',
    'grant_id', 'The grant that the process ran under.');

CREATE VIEW gpuyard.allocation_samples AS
SELECT s.time, h.node, h.gpu_id, h.workload, h.user_name, h.source, s.interval_ms,
       h.controller, h.labels, h.parent_gpu_id, h.simulated, s.imported
FROM gpuyard_store.allocation_samples s
LEFT JOIN gpuyard_store.holdings h ON h.key = s.holding;

CALL gpuyard_store.describe_view('allocation_samples',
    'One row for each GPU that a scheduler had given to an owner at each tick, used or not, in no order. Grants are in allocations.',
    'time', 'The tick. It equals the time of that tick''s row in gpu_samples.',
    'source', 'What gave it: kubernetes, docker or slurm.');

-- Each probe reads one index entry of the newest partition that has the device.
CREATE VIEW gpuyard.gpus AS
SELECT DISTINCT ON (d.gpu_id, d.node, d.simulated)
       d.node, d.gpu_id, d.vendor, d.device_index,
       coalesce(d.gpu_name, (SELECT max(o.gpu_name) FROM gpuyard_store.devices o WHERE o.gpu_id = d.gpu_id)) AS gpu_name,
       d.pci_address, d.parent_gpu_id, s.time AS last_seen, s.interval_ms, s.health, s.allocated,
       s.utilization_percent, s.memory_used_bytes, s.memory_total_bytes, s.power_watts, s.temperature_celsius,
       d.simulated, d.imported
FROM gpuyard_store.devices d
LEFT JOIN LATERAL (
    (SELECT * FROM gpuyard_store.gpu_samples_live
     WHERE NOT d.imported AND device = d.key AND time <= now() + interval '5 minutes' ORDER BY time DESC LIMIT 1)
    UNION ALL
    (SELECT * FROM gpuyard_store.gpu_samples_imported
     WHERE d.imported AND device = d.key AND time <= now() + interval '5 minutes' ORDER BY time DESC LIMIT 1)
) s ON true
ORDER BY d.gpu_id, d.node, d.simulated, s.time DESC NULLS LAST, d.key;

CALL gpuyard_store.describe_view('gpus', 'One row for each GPU or MIG slice ever seen, with its latest sample. Check last_seen before you trust a reading.',
    'pci_address', 'The GPU''s place on the bus.',
    'last_seen', 'The time of the latest sample, leaving out any dated over 5 minutes ahead. Null once its raw samples have expired.',
    'interval_ms', 'The time that the latest sample stands for.',
    'health', 'ok, throttled, faulty, stalled or lost, at the latest sample.',
    'allocated', 'Whether a scheduler had given the GPU to an owner at the latest sample. Null if unknown.',
    'utilization_percent', 'Utilisation at the latest sample, from 0 to 100.',
    'memory_used_bytes', 'Memory in use at the latest sample.',
    'memory_total_bytes', 'The GPU''s capacity at the latest sample.',
    'power_watts', 'The board''s draw at the latest sample.',
    'temperature_celsius', 'The die''s temperature at the latest sample.',
    'imported', 'True if the latest sample was read from a file.');

CREATE VIEW gpuyard.workloads AS
SELECT workload,
       substring(workload FROM '^([^:]*):') AS kind,
       substring(workload FROM '^[^:]*:([^/]*)/') AS scope,
       substring(workload FROM '^[^:]*:[^/]*/(.*)$') AS name,
       (array_agg(user_name ORDER BY last_seen DESC) FILTER (WHERE user_name IS NOT NULL))[1] AS user_name,
       (array_agg(controller ORDER BY last_seen DESC) FILTER (WHERE controller IS NOT NULL))[1] AS controller,
       ((array_agg(labels::text ORDER BY last_seen DESC) FILTER (WHERE labels IS NOT NULL))[1])::text[] AS labels,
       array_agg(DISTINCT program) FILTER (WHERE program IS NOT NULL) AS programs,
       array_agg(DISTINCT node) AS nodes,
       array_agg(DISTINCT gpu_id) AS gpu_ids,
       min(first_seen) AS first_seen,
       max(last_seen) AS last_seen,
       max(peak_memory_bytes) AS peak_memory_bytes,
       simulated,
       bool_and(imported) AS imported
FROM gpuyard_store.holdings
WHERE workload IS NOT NULL
GROUP BY workload, simulated;

CALL gpuyard_store.describe_view('workloads', 'One row for each owner that has run on a GPU or been given one by a scheduler. It outlives the raw samples.',
    'kind', 'The part of the workload before the colon.',
    'name', 'The part of the workload after the scope.',
    'programs', 'The executables that it ran on GPUs. Null if it ran none.',
    'nodes', 'Every machine that it was seen on.',
    'gpu_ids', 'Every GPU that it used or was given.',
    'first_seen', 'The first tick that named it.',
    'last_seen', 'The latest tick that named it.',
    'peak_memory_bytes', 'The most that its processes held together on one GPU at one tick.',
    'imported', 'True if it is known only from files.');
