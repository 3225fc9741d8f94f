package replay

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"time"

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
	// Price, if set, is that of a GPU-hour on every model.
	Price *float64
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
	play(ctx context.Context, consolidating bool, step func(*planner.ReplayFrame)) error
	// prices returns the prices that it knows of.
	prices(ctx context.Context) (prices, error)
	// labelTime writes the time of a frame for people.
	labelTime(t time.Time) string
}

// MigrationResult is the outcome of a comparison.
type MigrationResult struct {
	// Table has a row for each policy.
	Table render.Table

	last      *planner.Replay // of the last policy
	unmoved   *planner.Replay // of the same demand with no moves; nil unless the policies consolidate
	prices    prices
	labelTime func(time.Time) string
}

// Migration replays the demand under each policy. It writes the moves only if that works.
func Migration(ctx context.Context, config MigrationConfig, demand Demand) (MigrationResult, error) {
	var replays []*planner.Replay
	for _, policy := range config.Policies {
		replays = append(replays, planner.NewReplay(policy.Settings, config.ObserveServed))
	}
	result := MigrationResult{last: replays[len(replays)-1], labelTime: demand.labelTime}

	settings := config.Policies[0].Settings
	if settings.Consolidate {
		settings.Policy = planner.PolicyNever
		result.unmoved = planner.NewReplay(settings, config.ObserveServed)
		replays = append(replays, result.unmoved)
	}

	moves := render.Table{Columns: []string{"time_s", "workload", "to_gpu"}}
	if config.MovesPath != "" {
		replays[0].Moved = func(move planner.ReplayMove) {
			moves.Add(render.Text(move.Label), render.Text(move.Workload), render.Text(move.To))
		}
	}

	// The policies advance together, so that the demand is read only once.
	err := demand.play(ctx, settings.Consolidate, func(frame *planner.ReplayFrame) {
		for _, replay := range replays {
			replay.Step(frame)
		}
	})
	if err != nil {
		return MigrationResult{}, err
	}

	if config.MovesPath != "" {
		if err := writeMoves(config.MovesPath, moves); err != nil {
			return MigrationResult{}, err
		}
	}

	if settings.Consolidate {
		if result.prices, err = findPrices(ctx, config.Price, demand, replays); err != nil {
			return MigrationResult{}, err
		}
	}
	result.Table = migrationTable(config.Policies, replays, result.prices)
	return result, nil
}

// findPrices gives each freed model the price that the user gave, or else the one that the demand knows.
func findPrices(ctx context.Context, given *float64, demand Demand, replays []*planner.Replay) (prices, error) {
	if given == nil {
		return demand.prices(ctx)
	}

	all := prices{}
	for _, replay := range replays {
		for model := range replay.FreedHours {
			all[model] = *given
		}
	}
	return all, nil
}

func writeMoves(path string, moves render.Table) error {
	file, err := os.Create(path)
	if err != nil {
		return fmt.Errorf("--moves: %w", err)
	}
	return errors.Join(moves.Write(file, render.FormatCSV), file.Close())
}

func migrationTable(policies []MigrationPolicy, replays []*planner.Replay, p prices) render.Table {
	table := render.Table{Columns: []string{
		"policy", "lost_demand_percent", "moves", "refused_moves", "over_capacity_samples", "overloaded_demand_percent",
	}}
	consolidating := policies[0].Settings.Consolidate
	if consolidating {
		table.Columns = append(table.Columns, needsColumns...)
	}

	for i, policy := range policies {
		replay := replays[i]
		cells := []render.Cell{
			render.Text(policy.Name),
			percentCell(replay.LostPercent()),
			render.Int(int64(replay.Moves)),
			render.Int(int64(replay.Refused)),
			render.Int(int64(replay.OverCapacity)),
			percentCell(replay.OverloadedPercent()),
		}
		if consolidating {
			cells = append(cells, needsCells(replay, p)...)
		}
		table.Add(cells...)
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
