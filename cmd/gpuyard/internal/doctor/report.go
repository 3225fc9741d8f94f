package doctor

import (
	"fmt"
	"io"
	"slices"

	"github.com/gpuyard/gpuyard/internal/render"
	"github.com/gpuyard/gpuyard/services/producer"
)

// Report holds the result of each check, in the order in which they were made.
type Report struct {
	checks []producer.Check
}

func (r *Report) add(name string, status producer.Status, detail, advice string) {
	r.checks = append(r.checks, producer.Check{
		Name:   name,
		Status: status,
		Detail: detail,
		Advice: advice,
	})
}

// Failed reports whether any check failed. A warning is not a failure.
func (r *Report) Failed() bool {
	return slices.ContainsFunc(r.checks, func(check producer.Check) bool { return check.Status == producer.Fail })
}

// Write prints the report.
func (r *Report) Write(w io.Writer, format render.Format) error {
	if format == render.FormatTable {
		r.writeText(w)
		return nil
	}

	table := render.Table{Columns: []string{"check", "status", "detail", "advice"}}
	for _, check := range r.checks {
		advice := render.TextOrUnknown(check.Advice)
		table.Add(render.Text(check.Name), render.Text(string(check.Status)), render.Text(check.Detail), advice)
	}
	return table.Write(w, format)
}

// writeText puts the advice on a line of its own, since it and the detail are both too long for a table's column.
func (r *Report) writeText(w io.Writer) {
	for _, check := range r.checks {
		fmt.Fprintf(w, "%-4s  %-14s  %s\n", check.Status, check.Name, render.Safe(check.Detail))
		if check.Advice != "" {
			fmt.Fprintf(w, "%22s-> %s\n", "", check.Advice)
		}
	}
}
