package decide

import (
	"math"
	"slices"
)

// minUnusedWindows is how long a GPU that fell empty by itself must stay so before it counts as emptied.
const minUnusedWindows = 10

// Vacancy is what consolidation has given back of one node. It is stored, so keep its JSON keys.
type Vacancy struct {
	Node      string   `json:"node"`
	GPUs      []string `json:"gpu_ids"` // sorted
	Whole     bool     `json:"whole"`   // they are all of the node's GPUs
	Simulated bool     `json:"simulated"`
}

// changedVacancies returns the new vacancy of each node that differs from the one announced, in the order of GPU ids.
func (r *roundState) changedVacancies(input Round) (changed []Vacancy) {
	adding := r.Consolidate && !input.Advice && r.Policy != Never
	if !adding && len(input.Vacancies) == 0 {
		return nil
	}

	for i := range r.gpus {
		first := &r.gpus[i]
		gpus := r.byNode[first.node]
		if gpus[0] != first {
			continue
		}

		announced := input.Vacancies[first.node]
		present := Vacancy{Node: first.node, Whole: true, Simulated: first.kind.simulated}
		for _, g := range gpus {
			inUse := g.measuredTenants > 0 || (g.incoming && !input.Advice)
			switch {
			case !inUse && (slices.Contains(announced.GPUs, g.id) || (adding && g.emptied())):
				present.GPUs = append(present.GPUs, g.id)
			case inUse || !g.outdated(r.now): // A card that has been taken out does not hold its node.
				present.Whole = false
			}
		}
		present.Whole = present.Whole && len(present.GPUs) > 0

		// What is no longer heard of, such as a node that was switched off, stays as it was.
		for _, id := range announced.GPUs {
			if r.byID[id] == nil {
				present.GPUs = append(present.GPUs, id)
			}
		}
		slices.Sort(present.GPUs)

		if present.Whole != announced.Whole || !slices.Equal(present.GPUs, announced.GPUs) {
			changed = append(changed, present)
		}
	}
	return changed
}

// emptied reports whether measurements confirm that a GPU with no workload is empty. One window is enough after
// consolidation has taken its work away. A gap between two jobs is not.
func (g *gpuState) emptied() bool {
	if g.stale || g.pending > 0 || g.total == 0 || math.IsNaN(g.load()) {
		return false
	}
	return g.unusedWindows >= minUnusedWindows || (g.gatheredFrom && g.unusedWindows > 0)
}

// Knows reports whether a GPU has had a trend that is not yet forgotten.
func (f *Fleet) Knows(gpuID string) bool { return f.byID[gpuID] != nil }
