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
	findings []producer.Finding
}

func (r *Report) add(check string, verdict producer.Verdict, detail, advice string) {
	r.findings = append(r.findings, producer.Finding{
		Check:   check,
		Verdict: verdict,
		Detail:  detail,
		Advice:  advice,
	})
}

// Failed reports whether any check failed. A warning is not a failure.
func (r *Report) Failed() bool {
	return slices.ContainsFunc(r.findings, func(f producer.Finding) bool { return f.Verdict == producer.Fail })
}

// Write prints the report.
func (r *Report) Write(w io.Writer, format render.Format) error {
	if format == render.FormatTable {
		r.writeText(w)
		return nil
	}

	table := render.Table{Columns: []string{"check", "status", "detail", "advice"}}
	for _, f := range r.findings {
		var advice render.Cell
		if f.Advice != "" {
			advice = render.Text(f.Advice)
		}
		table.Add(render.Text(f.Check), render.Text(string(f.Verdict)), render.Text(f.Detail), advice)
	}
	return table.Write(w, format)
}

// writeText puts the advice on a line of its own, since it and the detail are both too long for a table's column.
func (r *Report) writeText(w io.Writer) {
	for _, f := range r.findings {
		fmt.Fprintf(w, "%-4s  %-14s  %s\n", f.Verdict, f.Check, render.Safe(f.Detail))
		if f.Advice != "" {
			fmt.Fprintf(w, "%22s-> %s\n", "", f.Advice)
		}
	}
}
