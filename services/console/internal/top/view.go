package top

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/gpuyard/gpuyard/internal/render"
	"github.com/gpuyard/gpuyard/services/console/internal/live"
	"github.com/gpuyard/gpuyard/services/console/internal/show"
)

// Sorts lists the orders of the rows. The first is the default; the others put the highest reading first.
var Sorts = []string{"node", "utilization", "memory", "temperature", "power"}

// View says which rows to show.
type View struct {
	Filter string
	Sort   string
	Owners bool // a row for each owner of each GPU, in place of a row for each GPU
}

// row is a GPU, or one owner's part of it.
type row struct {
	gpu                 *live.GPU
	owners              []live.Owner
	utilization, memory *float64
}

func (v View) rows(gpus []*live.GPU) []row {
	var rows []row
	words := live.Words(v.Filter)
	for _, g := range gpus {
		if !v.Owners && g.Matches(words) {
			rows = append(rows, row{g, g.Owners, g.Utilization, g.MemoryUsed})
		}
		for i := 0; v.Owners && i < len(g.Owners); i++ {
			part := *g
			if part.Owners = g.Owners[i : i+1]; part.Matches(words) {
				rows = append(rows, row{g, part.Owners, g.Owners[i].Utilization, g.Owners[i].Memory})
			}
		}
	}
	slices.SortStableFunc(rows, func(a, b row) int { return cmp.Compare(live.Rank(b.reading(v.Sort)), live.Rank(a.reading(v.Sort))) })
	return rows
}

func (r row) reading(name string) *float64 {
	switch name {
	case "utilization":
		return r.utilization
	case "memory":
		return r.memory
	case "temperature":
		return r.gpu.Temperature
	case "power":
		return r.gpu.Power
	}
	return nil
}

// place is the GPU's index, or a slice's name.
func (r row) place() string { return strings.TrimPrefix(r.gpu.Name(), "GPU ") }

func (r row) workloads() []string {
	names := []string{}
	for _, o := range r.owners {
		names = append(names, cmp.Or(o.Workload, "unknown"))
	}
	return names
}

func (r row) users() []string {
	names := []string{}
	for _, o := range r.owners {
		if o.User != "" && !slices.Contains(names, o.User) {
			names = append(names, o.User)
		}
	}
	return names
}

func (r row) processes() []string {
	names := []string{}
	for _, p := range r.owners[0].Processes {
		names = append(names, strings.TrimSuffix(strconv.FormatInt(p.ProcessID, 10)+" "+show.Text(p.Program), " "+show.Dash))
	}
	return names
}

// Table returns the view's rows once, with exact values, for a pipe or a script.
func (v View) Table(gpus []*live.GPU) render.Table {
	table := render.Table{Columns: []string{"gpu_id", "state", "utilization_percent", "memory_used_bytes", "memory_total_bytes",
		"temperature_celsius", "power_watts", "simulated", "users", "workloads"}}
	if v.Owners {
		table.Columns = []string{"gpu_id", "state", "utilization_percent", "memory_used_bytes", "allocated_by", "simulated", "user_name", "workload", "processes"}
	}
	size := func(v float64) render.Cell { return render.Bytes(int64(v)) }
	for _, r := range v.rows(gpus) {
		g := r.gpu
		cells := []render.Cell{render.Text(g.ID).Showing(g.Node + " " + g.Name()), render.Text(string(g.State)),
			render.Maybe(r.utilization, render.Float), render.Maybe(r.memory, size)}
		if v.Owners {
			o := r.owners[0]
			table.Add(append(cells, known(o.Source), render.Bool(g.Simulated), known(o.User), known(o.Workload), list(r.processes()))...)
		} else {
			table.Add(append(cells, render.Maybe(g.MemoryTotal, size), render.Maybe(g.Temperature, render.Float), render.Maybe(g.Power, render.Float),
				render.Bool(g.Simulated), list(r.users()), list(r.workloads()))...)
		}
	}
	return table
}

func known(text string) render.Cell {
	if text == "" {
		return render.Cell{}
	}
	return render.Text(text)
}

// list shows an empty list as nothing, where render.List would show its JSON.
func list(items []string) render.Cell {
	return render.List(items).Showing(cmp.Or(strings.Join(items, ", "), " "))
}
