package explanation

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gpuyard/gpuyard/internal/explain"
	"github.com/gpuyard/gpuyard/internal/query"
	"github.com/gpuyard/gpuyard/internal/render"
)

// maxMatches is how many of the workloads that an ambiguous name may mean are listed.
const maxMatches = 20

// findWorkload tells the story of the workload that a name means: of the real one, and then of a simulated one with
// the same full name. An unknown name gives none.
func findWorkload(ctx context.Context, db *query.DB, name string) (stories []explain.Explanation, err error) {
	matches, err := db.MatchWorkloads(ctx, name, maxMatches+1)
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(matches, func(m query.WorkloadMatch) bool { return m.Workload != matches[0].Workload }) {
		return nil, ambiguous(name, matches)
	}

	for _, match := range matches {
		story, err := explain.Workload(ctx, db, match, time.Now())
		if err != nil {
			return nil, err
		}
		stories = append(stories, story)
	}
	return stories, nil
}

func ambiguous(name string, matches []query.WorkloadMatch) error {
	lines := []string{fmt.Sprintf("%.300q may mean several workloads; give one of them in full:", name)}
	for _, match := range matches[:min(len(matches), maxMatches)] {
		line := fmt.Sprintf("  %s, last seen %s", render.Safe(match.Workload), render.Time(match.LastSeen))
		if match.Simulated {
			line += " (simulated)"
		}
		lines = append(lines, line)
	}

	if len(matches) > maxMatches {
		lines = append(lines, "  and more, which the views gpuyard.workloads and gpuyard.grants list")
	}
	return errors.New(strings.Join(lines, "\n"))
}

// storyColumns follow the columns that every explanation has. New ones go at the end.
var storyColumns = []string{
	"name", "user_name", "state", "started_at", "ended_at", "exit_code", "asked_gpus", "asked_bytes",
	"allocated_gpu_hours", "used_gpu_hours", "cost", "idle_gpu_hours", "idle_cost", "imported", "gpus", "faults",
}

// storyCells returns a cell for each of storyColumns.
func storyCells(story *explain.Story) ([]render.Cell, error) {
	gpus, err := json.Marshal(story.GPUs)
	if err != nil {
		return nil, err
	}
	faults, err := json.Marshal(story.Faults)
	if err != nil {
		return nil, err
	}

	var idleHours, idleCost render.Cell
	if idle := story.Idle; idle != nil {
		idleHours = render.Float(idle.IdleGPUHours)
		idleCost = render.Maybe(idle.Cost, render.Float)
		if idle.GPUs == 0 {
			idleCost = render.Float(0)
		}
	}

	return []render.Cell{
		render.Maybe(story.Name, render.Text),
		render.Maybe(story.UserName, render.Text),
		render.Text(story.State),
		render.Maybe(story.StartedAt, render.Time),
		render.Maybe(story.EndedAt, render.Time),
		render.Maybe(story.ExitCode, render.Int),
		render.Maybe(story.AskedGPUs, render.Int),
		render.Maybe(story.AskedBytes, render.Int),
		render.Maybe(story.AllocatedGPUHours, render.Float),
		render.Maybe(story.UsedGPUHours, render.Float),
		render.Maybe(story.Cost, render.Float),
		idleHours,
		idleCost,
		render.Bool(story.Imported),
		{Kind: render.KindJSON, Value: string(gpus)},
		{Kind: render.KindJSON, Value: string(faults)},
	}, nil
}
