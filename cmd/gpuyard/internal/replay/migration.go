package replay

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"

	"github.com/gpuyard/gpuyard/internal/render"
	"github.com/gpuyard/gpuyard/services/planner"
)

// MigrationConfig sets up a comparison of the planner's policies.
type MigrationConfig struct {
	// Policies are those to compare. There must be at least one.
	Policies []MigrationPolicy
	// ObserveServed shows the planner only what the GPUs served, as real ones would, and not the whole demand.
	ObserveServed bool
	// MovesPath, if set, names a CSV file for the moves of the first policy.
	MovesPath string
}

// MigrationPolicy is one row of the comparison.
type MigrationPolicy struct {
	// Name labels the row.
	Name string
	// Settings are the planner's, with the policy among them.
	Settings planner.Settings
}

// Demand is the input of a migration replay: a Trace or a History.
type Demand interface {
	// play calls step with each frame, in the order of time.
	play(ctx context.Context, step func(*planner.ReplayFrame)) error
}

// Migration replays the demand under each policy, and returns a row for each. It writes the moves only if that works.
func Migration(ctx context.Context, config MigrationConfig, demand Demand) (render.Table, error) {
	var replays []*planner.Replay
	for _, policy := range config.Policies {
		replays = append(replays, planner.NewReplay(policy.Settings, config.ObserveServed))
	}

	moves := render.Table{Columns: []string{"time_s", "workload", "to_gpu"}}
	if config.MovesPath != "" {
		replays[0].Moved = func(move planner.ReplayMove) {
			moves.Add(render.Text(move.Label), render.Text(move.Workload), render.Text(move.To))
		}
	}

	// The policies advance together, so that the demand is read only once.
	err := demand.play(ctx, func(frame *planner.ReplayFrame) {
		for _, replay := range replays {
			replay.Step(frame)
		}
	})
	if err != nil {
		return render.Table{}, err
	}

	if config.MovesPath != "" {
		if err := writeMoves(config.MovesPath, moves); err != nil {
			return render.Table{}, err
		}
	}
	return migrationTable(config.Policies, replays), nil
}

func writeMoves(path string, moves render.Table) error {
	file, err := os.Create(path)
	if err != nil {
		return fmt.Errorf("--moves: %w", err)
	}
	return errors.Join(moves.Write(file, render.FormatCSV), file.Close())
}

func migrationTable(policies []MigrationPolicy, replays []*planner.Replay) render.Table {
	table := render.Table{Columns: []string{
		"policy", "lost_demand_percent", "moves", "refused_moves", "over_capacity_samples", "overloaded_demand_percent",
	}}

	for i, replay := range replays {
		table.Add(
			render.Text(policies[i].Name),
			percentCell(replay.LostPercent()),
			render.Int(int64(replay.Moves)),
			render.Int(int64(replay.Refused)),
			render.Int(int64(replay.OverCapacity)),
			percentCell(replay.OverloadedPercent()),
		)
	}
	return table
}

// percentCell shows a share of the demand to three decimals. It is unknown if there was no demand.
func percentCell(percent float64) render.Cell {
	if math.IsNaN(percent) {
		return render.Cell{}
	}
	return render.Float(percent).Showing(fmt.Sprintf("%.3f", percent))
}
