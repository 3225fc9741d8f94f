package pages

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/gpuyard/gpuyard/internal/render"
	"github.com/gpuyard/gpuyard/services/console/internal/ui"
)

// sortRows orders rows by the column that the parameter sort names: sort=cost rises, and sort=-cost falls.
// The unknown come last either way. A column that is not among names leaves the order as it is.
func sortRows[T any](v *visit, rows []T, names []string, cell func(row T, column int) render.Cell) {
	name, falling := strings.CutPrefix(v.param("sort"), "-")
	column := slices.Index(names, name)
	if name == "" || column < 0 {
		return
	}
	type keyed struct {
		row    T
		cell   render.Cell
		number float64
	}
	all := make([]keyed, len(rows))
	for i, row := range rows {
		all[i] = keyed{row: row, cell: cell(row, column)}
		if all[i].cell.Kind == render.KindNumber {
			all[i].number, _ = strconv.ParseFloat(all[i].cell.Value, 64) // a number cell holds a number
		}
	}
	slices.SortStableFunc(all, func(a, b keyed) int {
		if a.cell.Kind == render.KindNull || b.cell.Kind == render.KindNull {
			return cmp.Compare(b.cell.Kind, a.cell.Kind) // KindNull is the least
		} else if falling {
			a, b = b, a
		}
		return cmp.Or(cmp.Compare(a.number, b.number), strings.Compare(a.cell.Value, b.cell.Value))
	})
	for i := range all {
		rows[i] = all[i].row
	}
}

// sortable makes the headings of the named columns links. Numbers fall at the first click, and text rises.
func (v *visit) sortable(columns []ui.Column, names []string) {
	for i, name := range names {
		switch c := &columns[i]; {
		case name == "":
		case v.param("sort") == name:
			c.Sorted, c.URL = "ascending", v.with("sort", "-"+name)
		case v.param("sort") == "-"+name:
			c.Sorted, c.URL = "descending", v.with("sort", name)
		case c.Class == "number":
			c.URL = v.with("sort", "-"+name)
		default:
			c.URL = v.with("sort", name)
		}
	}
}
