package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/gpuyard/gpuyard/cmd/gpuyard/internal/view"
	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/moveapi"
)

func newPlanCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "plan",
		Short: "Show what would move now, and why the rest stays",
		Long: `Ask the running planner for its open moves (proposed, started), those that it would add now (move),
and why each other workload stays (stay), busiest GPU first. It changes nothing.`,
		Args: cobra.NoArgs,
	}
	nats := bindNATS(cmd)
	output := bindOutput(cmd)

	var question moveapi.Question
	cmd.Flags().StringVar(&question.Node, "node", "", "show only this machine's workloads")
	cmd.Flags().StringVar(&question.Workload, "workload", "", "show only this workload")
	cmd.Flags().IntVar(&question.Limit, "limit", 50, "most workloads to show that stay, from 1 to 1000")

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if question.Limit < 1 || question.Limit > 1000 {
			return usagef("--limit is %d: give 1 to 1000", question.Limit)
		}

		b, err := nats.connect("plan")
		if err != nil {
			return err
		}
		defer b.Close()

		plan, err := bus.Request[moveapi.Plan](cmd.Context(), b, moveapi.CallPlan, question)
		if errors.Is(err, bus.ErrNoService) {
			return errors.New("no planner answers: start `gpuyard planner` or `gpuyard up`, " +
				"or wait while it reads the recent trends")
		}
		if err != nil {
			return err
		}

		err = output.print(view.Plan(&plan))
		view.WritePlanNotes(cmd.ErrOrStderr(), &plan)
		return err
	}
	return cmd
}
