package view

import (
	"fmt"
	"io"
	"strings"

	"github.com/gpuyard/gpuyard/internal/moveapi"
	"github.com/gpuyard/gpuyard/internal/render"
)

// Plan has a row for each workload that moves or stays.
func Plan(plan *moveapi.Plan) render.Table {
	table := render.Table{Columns: []string{
		"verdict", "workload", "gpu_id", "to_gpu_id", "load_percent", "gpu_load_percent", "gain_percent", "simulated",
		"migration_id", "reason",
	}}

	for _, row := range plan.Rows {
		table.Add(
			render.Text(row.Verdict),
			render.Text(row.Workload),
			shortGPUID(row.GPUID),
			render.Maybe(row.ToGPUID, shortGPUID),
			render.Maybe(row.LoadPercent, render.Float),
			render.Maybe(row.GPULoadPercent, render.Float),
			render.Maybe(row.GainPercent, render.Float),
			render.Bool(row.Simulated),
			render.Maybe(row.MigrationID, render.Text),
			render.Text(row.Reason),
		)
	}
	return table
}

// shortGPUID shows people the node and both ends of the UUID. Programs get the whole id.
func shortGPUID(id string) render.Cell {
	const (
		head = len("/GPU-1234")
		tail = 4
	)

	slash := strings.LastIndexByte(id, '/')
	if slash < 0 || len(id)-slash <= 2*head+tail {
		return render.Text(id)
	}
	return render.Text(id).Showing(id[:slash+head] + "…" + id[len(id)-tail:])
}

// WritePlanNotes says how the planner is set up, and what the table leaves out.
func WritePlanNotes(w io.Writer, plan *moveapi.Plan) {
	mode := "only advises"
	if plan.Execute {
		mode = "executes its moves"
	}
	fmt.Fprintf(w, "The planner %s, by the policy %s. GPUs with a fresh trend: %d.\n",
		mode, render.Safe(plan.Policy), plan.GPUs)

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
