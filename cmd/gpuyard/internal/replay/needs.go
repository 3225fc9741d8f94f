package replay

import (
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/gpuyard/gpuyard/internal/render"
	"github.com/gpuyard/gpuyard/services/planner"
)

// needsColumns are those that consolidation adds to the table.
var needsColumns = []string{
	"gpus_held_mean", "gpus_held_peak", "nodes_freed_mean", "nodes_held_peak", "gpu_hours_freed", "money_saved",
}

// prices holds the price of a GPU-hour on each model that has one.
type prices map[string]float64

// worth is the price of the freed GPU-hours. It is NaN if some have none.
func (p prices) worth(replay *planner.Replay) (money float64) {
	for _, model := range slices.Sorted(maps.Keys(replay.FreedHours)) {
		price, known := p[model]
		if !known {
			return math.NaN()
		}
		money += price * replay.FreedHours[model]
	}
	return money
}

func freedHours(replay *planner.Replay) (hours float64) {
	for _, model := range slices.Sorted(maps.Keys(replay.FreedHours)) {
		hours += replay.FreedHours[model]
	}
	return hours
}

func needsCells(replay *planner.Replay, p prices) []render.Cell {
	needs := replay.Needs()
	return []render.Cell{
		render.Float(needs.GPUsHeldMean),
		render.Int(int64(needs.GPUsHeldPeak)),
		render.Float(needs.NodesFreedMean),
		render.Int(int64(needs.NodesHeldPeak)),
		render.Float(freedHours(replay)),
		render.Float(p.worth(replay)),
	}
}

// WriteNeeds says in words how many GPUs the last policy needed, and draws them over time.
// It writes nothing unless the replay consolidated.
func (r MigrationResult) WriteNeeds(w io.Writer) error {
	if r.unmoved == nil {
		return nil
	}

	needs := r.last.Needs()
	var text strings.Builder
	fmt.Fprintf(&text, "\nGPUs needed under the policy %s, simulated:\n", r.last.Policy)
	drawHoldings(&text, r.last.Holdings, r.labelTime)

	fmt.Fprintf(&text, "\n%s on %s would have sufficed, once the work was gathered.\n",
		render.CountOf(int64(needs.GPUsHeldPeak), "GPU"), render.CountOf(int64(needs.NodesHeldPeak), "node"))
	fmt.Fprintf(&text, "On average %.1f of %.0f GPUs were held, and %.1f of %.0f nodes. With no moves it was %.1f GPUs.\n",
		needs.GPUsHeldMean, needs.GPUsMean, needs.NodesMean-needs.NodesFreedMean, needs.NodesMean,
		r.unmoved.Needs().GPUsHeldMean)

	if lost := r.last.LostPercent(); !math.IsNaN(lost) {
		fmt.Fprintf(&text, "%.2f%% of the demand was lost, in %s. With no moves it was %.2f%%.\n",
			lost, render.CountOf(int64(r.last.Moves), "move"), r.unmoved.LostPercent())
	}
	fmt.Fprintln(&text, r.describeSaving())
	fmt.Fprintln(&text, "This assumes that work can move between nodes, which takes an executor: jobs under `run` stay on their node.")

	_, err := io.WriteString(w, text.String())
	return err
}

func (r MigrationResult) describeSaving() string {
	amount := func(value float64) string { return humanize.FormatFloat("#,###.##", value) }
	hours := amount(freedHours(r.last)) + " GPU-hours were freed"

	saved := r.prices.worth(r.last)
	if math.IsNaN(saved) {
		return hours + ". To see their worth, give --price, or for your history set each model's with `gpuyard db price`."
	}

	text := hours + ", worth " + amount(saved) + "."
	if anyway := r.prices.worth(r.unmoved); anyway > 0 {
		text += " With no moves, the GPUs that stood empty were worth " + amount(anyway) + "."
	}
	return text
}
