package view

import (
	"github.com/gpuyard/gpuyard/cmd/gpuyard/internal/job"
	"github.com/gpuyard/gpuyard/internal/render"
)

// Logs has a row for each detached job.
func Logs(logs []*job.Log) render.Table {
	table := render.Table{Columns: []string{"job_id", "name", "node", "submitted", "state", "exit_code", "file"}}
	for _, log := range logs {
		submitted := unknown
		if !log.Submitted.IsZero() {
			submitted = render.Time(log.Submitted)
		}

		table.Add(
			render.Text(log.JobID),
			render.TextOrUnknown(log.Name),
			render.TextOrUnknown(log.Node),
			submitted,
			render.Text(stateOf(log)),
			render.Maybe(log.ExitCode, render.Int),
			render.Text(log.Path),
		)
	}
	return table
}

func stateOf(log *job.Log) string {
	switch {
	case !log.Active():
		return "ended"
	case len(log.GrantIDs) == 0:
		return "queued"
	}
	return "running"
}
