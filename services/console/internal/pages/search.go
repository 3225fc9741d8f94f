package pages

import (
	"net/http"
	"strings"

	"github.com/gpuyard/gpuyard/services/console/internal/live"
	"github.com/gpuyard/gpuyard/services/console/internal/show"
	"github.com/gpuyard/gpuyard/services/console/internal/ui"
)

// maxFound bounds the results of each kind.
const maxFound = 25

// search lists what a name or an id could mean, and goes straight to the page if it means one thing.
func (s *site) search(v *visit) error {
	text := v.text()
	v.page.Title, v.page.Search = "Search", text
	table := ui.Table{Title: "Results", Note: "Up to " + whole(maxFound) + " of each kind", Columns: columns("Name", "Kind", "Last seen"),
		Empty: ui.Empty{Title: "Nothing found", Text: "Type a part of a node, GPU, workload or user, the start of a grant's or a move's id, or a whole request id."}}
	if text == "" {
		v.page.Add(table.Empty)
		return nil
	}
	table.Rows = foundGPUs(v, s.inventory(v).gpus, strings.ToLower(text))
	found, err := s.DB.Find(v.ctx, text, maxFound)
	for _, f := range found {
		table.Rows = append(table.Rows, []ui.Cell{v.linkCell(f.Label, "/"+f.Kind, "id", f.ID), plain(v.mark(capital(f.Kind), f.Simulated)), v.timeCell(f.Time)})
	}
	if len(table.Rows) == 1 {
		v.instead = func(w http.ResponseWriter) error {
			w.Header().Set("Location", table.Rows[0][0].URL)
			w.WriteHeader(http.StatusSeeOther)
			return nil
		}
	}
	v.page.Add(table)
	return err
}

// foundGPUs lists the nodes that match, and the GPUs that match in their own right.
func foundGPUs(v *visit, gpus []*live.GPU, text string) [][]ui.Cell {
	var nodes, devices [][]ui.Cell
	for i, g := range gpus {
		seen := plain(show.Dash)
		row := func(name ui.Cell, kind string) []ui.Cell {
			if !g.Seen.IsZero() {
				seen = v.timeCell(g.Seen)
			}
			return []ui.Cell{name, plain(v.mark(kind, g.Simulated)), seen}
		}
		if strings.Contains(strings.ToLower(g.Node), text) {
			if len(nodes) < maxFound && (i == 0 || gpus[i-1].Node != g.Node) {
				nodes = append(nodes, row(v.nodeCell(g.Node), "Node"))
			}
		} else if len(devices) < maxFound && strings.Contains(strings.ToLower(g.ID), text) {
			devices = append(devices, row(v.linkCell(place(g), "/gpu", "id", g.ID), "GPU"))
		}
	}
	return append(nodes, devices...)
}
