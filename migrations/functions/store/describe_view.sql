-- describe_view comments a view and its columns, given as pairs of name and comment.
-- A column that means the same in every view gets its usual comment unless a pair names it.
-- The comments are what `gpuyard sql` and docs/reference/sql.md show.
CREATE OR REPLACE PROCEDURE gpuyard_store.describe_view(view_name text, summary text, VARIADIC pairs text[])
LANGUAGE plpgsql
AS $$
DECLARE
    usual record;
BEGIN
    EXECUTE format('COMMENT ON VIEW gpuyard.%I IS %L', view_name, summary);

    FOR usual IN
        SELECT name, comment
        FROM (VALUES
            ('node', 'The machine''s name.'),
            ('gpu_id', 'The GPU, as <node>/<UUID>. The PCI address or index-N stands in for a missing UUID.'),
            ('parent_gpu_id', 'On a MIG slice, its GPU. Never sum a slice with its parent.'),
            ('vendor', 'nvidia, amd, intel, apple or other.'),
            ('device_index', 'The GPU''s place on its node. It can change at a reboot.'),
            ('gpu_name', 'The GPU''s model, such as NVIDIA H100 80GB HBM3.'),
            ('workload', 'The owner, as <kind>:<scope>/<name>.'),
            ('scope', 'The workload''s namespace, account, framework or user.'),
            ('user_name', 'The person or account behind the workload.'),
            ('controller', 'A pod''s controller, such as Deployment/chat.'),
            ('labels', 'The workload''s latest labels, each as key=value.'),
            ('interval_ms', 'The time that the row stands for, which ends at its time. Weigh by it.'),
            ('simulated', 'True if it describes no real hardware or traffic.'),
            ('imported', 'True for history read from a file.')
        ) AS known (name, comment)
        JOIN pg_attribute ON attname = name AND attrelid = format('gpuyard.%I', view_name)::regclass
    LOOP
        EXECUTE format('COMMENT ON COLUMN gpuyard.%I.%I IS %L', view_name, usual.name, usual.comment);
    END LOOP;

    FOR i IN 1 .. cardinality(pairs) BY 2 LOOP
        EXECUTE format('COMMENT ON COLUMN gpuyard.%I.%I IS %L', view_name, pairs[i], pairs[i + 1]);
    END LOOP;
END $$;
