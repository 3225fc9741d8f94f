package view

import (
	"fmt"
	"io"
	"slices"

	"github.com/gpuyard/gpuyard/internal/query"
	"github.com/gpuyard/gpuyard/internal/render"
)

// WriteReportNotes explains a report that is empty, cut short by the limit or without costs.
func WriteReportNotes(w io.Writer, report query.Report, table render.Table, limit int) {
	switch {
	case len(table.Rows) == 0:
		fmt.Fprintln(w, report.Empty)
	case len(table.Rows) == limit:
		fmt.Fprintf(w, "Stopped at --limit %d; there may be more rows.\n", limit)
	case hasUnknownCost(table):
		fmt.Fprintln(w, "Cost is unknown where a model has no price. Set one, as in: gpuyard db price H100 2.49")
	}
}

func hasUnknownCost(table render.Table) bool {
	cost := slices.Index(table.Columns, "cost")
	if cost < 0 {
		return false
	}
	return slices.ContainsFunc(table.Rows, func(row []render.Cell) bool { return row[cost].Kind == render.KindNull })
}
