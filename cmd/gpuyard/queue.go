package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpuyard/gpuyard/cmd/gpuyard/internal/job"
	"github.com/gpuyard/gpuyard/cmd/gpuyard/internal/view"
	"github.com/gpuyard/gpuyard/libs/client"
	"github.com/gpuyard/gpuyard/libs/client/grants"
)

// admissionTimeout is long enough for a standby to take over from a replica that crashed.
const admissionTimeout = 15 * time.Second

// withAdmission runs a command's calls to the admission service.
func withAdmission(cmd *cobra.Command, nats *natsFlags, calls func(context.Context, *client.Client) error) error {
	b, err := nats.connect(cmd.Name())
	if err != nil {
		return err
	}
	defer b.Close()

	ctx, cancel := context.WithTimeout(cmd.Context(), admissionTimeout)
	defer cancel()
	return calls(ctx, client.Over(b, nil))
}

func newQueueCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "queue", Short: "List grants, waiters and drained GPUs", Args: cobra.NoArgs}
	cmd.AddCommand(newCancelCommand())
	nats := bindNATS(cmd)
	output := bindOutput(cmd)

	var query grants.Query
	cmd.Flags().StringVar(&query.Node, "node", "", "list only this node")
	cmd.Flags().BoolVar(&query.Rooms, "free", false, "list GPUs instead: what each has free, and who holds the rest")

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return withAdmission(cmd, nats, func(ctx context.Context, admission *client.Client) error {
			listing, err := admission.List(ctx, query)
			if err != nil {
				return err
			}
			if query.Rooms {
				return output.print(view.Rooms(listing.Rooms))
			}
			return output.print(view.Queue(listing, time.Now()))
		})
	}
	return cmd
}

func newCancelCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cancel JOB...",
		Short: "Take your jobs out of the queue, or stop them",
		Long: `JOB is a job's name, its id, its workload or its grant's id. The first 6 digits of an id are enough.
A running job is cancelled on its own node, by its own user. All its processes get SIGTERM, and SIGKILL after its --grace.`,
		Args: cobra.MinimumNArgs(1),
	}
	nats := bindNATS(cmd)
	forceFlag := cmd.Flags().Bool("force", false,
		"as an operator, cancel anybody's request or grant; gpuyard run then stops its job")

	cmd.RunE = func(cmd *cobra.Command, ids []string) error {
		force := *forceFlag && typed(cmd, "force") // a variable that was left set must not stop anybody's job

		return withAdmission(cmd, nats, func(ctx context.Context, admission *client.Client) error {
			var problems []error
			for _, id := range ids {
				if err := job.Cancel(ctx, admission, id, force); err != nil {
					problems = append(problems, err)
					continue
				}
				fmt.Fprintln(cmd.OutOrStdout(), "cancelled", id)
			}
			return errors.Join(problems...)
		})
	}
	return cmd
}
