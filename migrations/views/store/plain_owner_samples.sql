-- plain_owner_samples has the processes and the allocations that the first release stored, and that await their upgrade.
CREATE OR REPLACE VIEW gpuyard_store.plain_owner_samples AS
SELECT time, imported, holding, process_id, interval_ms, memory_used_bytes, utilization_percent
FROM gpuyard_store.process_samples
UNION ALL
SELECT time, imported, holding, NULL, interval_ms, NULL, NULL
FROM gpuyard_store.allocation_samples;
