package main

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/moveapi"
	"github.com/gpuyard/gpuyard/internal/render"
)

func newPlanCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "plan",
		Short: "Show what would move now, and why the rest stays",
		Long: `Ask the running planner for its open moves (proposed, started), those that it would add now (move),
and why each other workload stays (stay), busiest GPU first. It changes nothing.`,
		Args: cobra.NoArgs,
	}
	nats, output := bindNATS(cmd), bindOutput(cmd)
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
			return errors.New("no planner answers: start `gpuyard planner` or `gpuyard up`, or wait while it reads the recent trends")
		} else if err != nil {
			return err
		}
		defer summarisePlan(cmd.ErrOrStderr(), &plan)
		return output.print(planTable(plan.Rows))
	}
	return cmd
}

func planTable(rows []moveapi.Row) render.Table {
	table := render.Table{Columns: []string{
		"verdict", "workload", "gpu_id", "to_gpu_id", "load_percent", "gpu_load_percent", "gain_percent", "simulated", "migration_id", "reason",
	}}
	for _, r := range rows {
		table.Add(render.Text(r.Verdict), render.Text(r.Workload), abridgedGPU(r.GPUID), render.Maybe(r.ToGPUID, abridgedGPU),
			render.Maybe(r.LoadPercent, render.Float), render.Maybe(r.GPULoadPercent, render.Float), render.Maybe(r.GainPercent, render.Float),
			render.Bool(r.Simulated), render.Maybe(r.MigrationID, render.Text), render.Text(r.Reason))
	}
	return table
}

// abridgedGPU shows people both ends of a UUID, and gives programs all of it.
func abridgedGPU(id string) render.Cell {
	const head, tail = len("/GPU-1234"), 4
	if slash := strings.LastIndexByte(id, '/'); slash >= 0 && len(id)-slash > 2*head+tail {
		return render.Text(id).Showing(id[:slash+head] + "…" + id[len(id)-tail:])
	}
	return render.Text(id)
}

func summarisePlan(w io.Writer, plan *moveapi.Plan) {
	mode := "only advises"
	if plan.Execute {
		mode = "executes its moves"
	}
	fmt.Fprintf(w, "The planner %s, by the policy %s. GPUs with a fresh trend: %d.\n", mode, render.Safe(plan.Policy), plan.GPUs)
	if plan.GPUs == 0 {
		fmt.Fprintln(w, "Check that a producer and `gpuyard trends` run, and wait for a window to close.")
	}
	if plan.Omitted > 0 {
		fmt.Fprintf(w, "%d more stay: raise --limit, or give --node or --workload.\n", plan.Omitted)
	}
	if plan.Note != "" {
		fmt.Fprintf(w, "Note: %s.\n", render.Safe(plan.Note))
	}
}
