CREATE OR REPLACE VIEW gpuyard.migrations AS
SELECT time, migration_id, step, workload, node, from_gpu_id, to_node, to_gpu_id, policy, cause, reason, advice,
       grant_id, memory_bytes, executor, detail, predicted_gain_percent, predicted_cost_seconds,
       measured_gain_percent, measured_cost_seconds, workload_before_percent, workload_after_percent, simulated
FROM gpuyard_store.migrations;

CALL gpuyard_store.describe_view('migrations', 'One row for each step of a workload''s move between GPUs. A step repeats all that is known of the move.',
    'time', 'When the step happened.',
    'migration_id', 'Shared by the steps of one move.',
    'step', 'proposed, started, done, failed, expired or measured.',
    'node', 'The machine that the workload leaves.',
    'from_gpu_id', 'The source GPU.',
    'to_node', 'The target''s machine.',
    'to_gpu_id', 'The target GPU.',
    'policy', 'The rule that chose the move.',
    'cause', 'load, memory, fault or drain.',
    'reason', 'Why the move was proposed, in words.',
    'advice', 'True if the planner only advised it. Advice reserves nothing and cannot be claimed.',
    'grant_id', 'The grant that reserves the target. Null for advice.',
    'memory_bytes', 'The room that the workload needs on the target.',
    'executor', 'Who claimed the move.',
    'detail', 'What happened at this step, such as why the move failed.',
    'predicted_gain_percent', 'The expected fall in overload on both GPUs together, in percent of one GPU.',
    'predicted_cost_seconds', 'The expected pause.',
    'measured_gain_percent', 'Overload on both GPUs before the move, less that after it. Set on the measured step.',
    'measured_cost_seconds', 'From the claim to the executor''s report.',
    'workload_before_percent', 'The utilisation that the workload got before the move.',
    'workload_after_percent', 'The utilisation that it got on the target. Set on the measured step.');
