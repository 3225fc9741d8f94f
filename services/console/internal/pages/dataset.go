package pages

import (
	"slices"

	"github.com/gpuyard/gpuyard/services/console/internal/ui"
)

var simulatedBadge = ui.Badge{Text: "Simulated", Tone: ui.Info}

// chooseDataset chooses between real and simulated data, which are never summed. It gives the page a badge if the
// choice is simulated data, and a switch if there are both.
func (req *pageRequest) chooseDataset(hasReal, hasSimulated bool) (simulated bool) {
	simulated = hasSimulated && (!hasReal || req.param("data") == "simulated")
	if simulated {
		req.page.Badges = append(req.page.Badges, simulatedBadge)
	}

	if hasReal && hasSimulated {
		req.page.Switch = []ui.Link{
			{Text: "Real", URL: req.linkHere("data", ""), Current: !simulated},
			{Text: "Simulated", URL: req.linkHere("data", "simulated"), Current: simulated},
		}
	}
	return simulated
}

// setDataset is chooseDataset for a page about one thing, which is either real or simulated.
func (req *pageRequest) setDataset(simulated bool) { req.chooseDataset(!simulated, simulated) }

// chooseRows chooses the page's dataset from what the rows have, and keeps the rows of that dataset.
func chooseRows[T any](req *pageRequest, rows []T, isSimulated func(T) bool) (kept []T, simulated bool) {
	hasReal := slices.ContainsFunc(rows, func(row T) bool { return !isSimulated(row) })
	hasSimulated := slices.ContainsFunc(rows, isSimulated)

	simulated = req.chooseDataset(hasReal, hasSimulated)
	return filter(rows, func(row T) bool { return isSimulated(row) == simulated }), simulated
}

// allSimulated reports whether the page's own badge already marks everything on it.
func (req *pageRequest) allSimulated() bool {
	return req.page.Switch == nil && slices.Contains(req.page.Badges, simulatedBadge)
}

// markSimulated adds a mark to the title of something simulated, on a page where other things may be real.
func (req *pageRequest) markSimulated(title string, simulated bool) string {
	if simulated && !req.allSimulated() {
		return title + " (simulated)"
	}
	return title
}
