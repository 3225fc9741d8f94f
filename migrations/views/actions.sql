CREATE OR REPLACE VIEW gpuyard.actions AS
SELECT
    time,
    node,
    gpu_id,
    kind,
    outcome,
    actor,
    workload,
    reason,
    detail,
    simulated
FROM gpuyard_store.actions;

CALL gpuyard_store.describe_view(
    'actions',
    'One row for each thing that was done to a GPU, a node or a workload, or that would have been done.',
    'time', 'When it was done.',
    'gpu_id', 'The GPU, or null for an action on the whole node.',
    'kind', 'emptied or reused. Later releases may add kinds.',
    'outcome', 'done, dry_run or failed. Only an action that is done has changed anything.',
    'actor', 'Who acted, such as planner.',
    'workload', 'The job that the action concerns, if there is one.',
    'reason', 'Why it was done, in words.',
    'detail', 'What happened, such as why it failed.'
);
