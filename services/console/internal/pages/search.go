package pages

import (
	"net/http"

	"github.com/gpuyard/gpuyard/services/console/internal/live"
	"github.com/gpuyard/gpuyard/services/console/internal/show"
	"github.com/gpuyard/gpuyard/services/console/internal/ui"
)

// maxResults bounds the results of each kind.
const maxResults = 25

// searchPage lists what a name or an id could mean, and redirects to its page if it means one thing.
func (s *site) searchPage(req *pageRequest) error {
	text := req.searchText()
	req.page.Title = "Search"
	req.page.Search = text

	table := ui.Table{
		Title:   "Results",
		Note:    "Up to " + formatInt(maxResults) + " of each kind",
		Columns: []ui.Column{textColumn("Name"), textColumn("Kind"), textColumn("Last seen")},
		Empty: ui.Empty{
			Title: "Nothing found",
			Text: "Type a part of a node, GPU, workload or user," +
				" the start of a grant's or a move's id, or a whole request id.",
		},
	}
	if text == "" {
		req.page.Add(table.Empty)
		return nil
	}

	// If the database fails, the nodes and GPUs are still shown.
	table.Rows = searchGPUs(req, s.inventory(req).gpus, text)
	results, err := s.DB.Find(req.ctx, text, maxResults)
	for _, result := range results {
		table.Rows = append(table.Rows, []ui.Cell{
			req.linkCell(result.Label, "/"+result.Kind, "id", result.ID),
			textCell(req.markSimulated(capitalize(result.Kind), result.Simulated)),
			req.timeCell(result.Time),
		})
	}

	if len(table.Rows) == 1 {
		req.customResponse = func(w http.ResponseWriter) error {
			w.Header().Set("Location", table.Rows[0][0].URL)
			w.WriteHeader(http.StatusSeeOther)
			return nil
		}
	}
	req.page.Add(table)
	return err
}

// searchGPUs lists the nodes whose name has the text, and then the GPUs on other nodes whose id has it.
func searchGPUs(req *pageRequest, gpus []*live.GPU, text string) [][]ui.Cell {
	row := func(name ui.Cell, kind string, gpu *live.GPU) []ui.Cell {
		seen := textCell(show.Dash)
		if !gpu.Seen.IsZero() {
			seen = req.timeCell(gpu.Seen)
		}
		return []ui.Cell{name, textCell(req.markSimulated(kind, gpu.Simulated)), seen}
	}

	matches := containing(text)
	var nodeRows, gpuRows [][]ui.Cell
	for i, gpu := range gpus {
		if matches(gpu.Node) {
			isFirstOfNode := i == 0 || gpus[i-1].Node != gpu.Node
			if isFirstOfNode && len(nodeRows) < maxResults {
				nodeRows = append(nodeRows, row(req.nodeCell(gpu.Node), "Node", gpu))
			}
		} else if len(gpuRows) < maxResults && matches(gpu.ID) {
			gpuRows = append(gpuRows, row(req.linkCell(fullName(gpu), "/gpu", "id", gpu.ID), "GPU", gpu))
		}
	}
	return append(nodeRows, gpuRows...)
}
