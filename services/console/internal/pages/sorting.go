package pages

import (
	"cmp"
	"slices"
	"strings"

	"github.com/gpuyard/gpuyard/internal/render"
	"github.com/gpuyard/gpuyard/services/console/internal/ui"
)

// sortRows orders rows by the column that the parameter sort names: sort=cost ascends, and sort=-cost descends.
// Unknown values come last either way. A column that is not among names leaves the order as it is.
func sortRows[T any](req *pageRequest, rows []T, names []string, cellOf func(row T, column int) render.Cell) {
	name, descending := strings.CutPrefix(req.param("sort"), "-")
	column := slices.Index(names, name)
	if name == "" || column < 0 {
		return
	}

	// Each row's key is worked out once, and not in every comparison.
	type keyedRow struct {
		row    T
		cell   render.Cell
		number float64
	}
	keyed := make([]keyedRow, len(rows))
	for i, row := range rows {
		cell := cellOf(row, column)
		keyed[i] = keyedRow{row: row, cell: cell, number: numberOf(cell)}
	}

	slices.SortStableFunc(keyed, func(a, b keyedRow) int {
		if a.cell.Kind == render.KindNull || b.cell.Kind == render.KindNull {
			return cmp.Compare(b.cell.Kind, a.cell.Kind) // KindNull is the least kind, so this puts it last.
		}
		if descending {
			a, b = b, a
		}
		return cmp.Or(cmp.Compare(a.number, b.number), strings.Compare(a.cell.Value, b.cell.Value))
	})

	for i := range keyed {
		rows[i] = keyed[i].row
	}
}

// makeSortable turns the heading of each column that has a name into a link that sorts by it.
// The first click sorts numbers in descending order and text in ascending order, and the next reverses that.
func (req *pageRequest) makeSortable(columns []ui.Column, names []string) {
	present := req.param("sort")
	for i, name := range names {
		if name == "" {
			continue
		}

		column := &columns[i]
		switch {
		case present == name:
			column.Sorted = "ascending"
			column.URL = req.linkHere("sort", "-"+name)
		case present == "-"+name:
			column.Sorted = "descending"
			column.URL = req.linkHere("sort", name)
		case column.Class == "number":
			column.URL = req.linkHere("sort", "-"+name)
		default:
			column.URL = req.linkHere("sort", name)
		}
	}
}
