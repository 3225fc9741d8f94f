// Package explanation finds what an id names, and prints its explanation. The sentences come from internal/explain,
// which the console uses too.
package explanation

import (
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/gpuyard/gpuyard/internal/explain"
	"github.com/gpuyard/gpuyard/internal/query"
	"github.com/gpuyard/gpuyard/internal/render"
)

// Find explains the requests that have an id, or else the move that has it, or else the workload that it names.
// It fails if there is none, or if the name may mean several workloads.
func Find(ctx context.Context, db *query.DB, id string) ([]explain.Explanation, error) {
	requests, err := explain.Request(ctx, db, id)
	if err != nil || len(requests) > 0 {
		return requests, err
	}

	name := strings.ToValidUTF8(id, "?")
	steps, err := db.MigrationSteps(ctx, name)
	if err != nil {
		return nil, err
	}
	if len(steps) > 0 {
		return []explain.Explanation{{
			Kind:       "migration",
			ID:         id,
			Time:       steps[0].Time,
			Simulated:  steps[0].Simulated,
			Paragraphs: explain.Migration(steps),
		}}, nil
	}

	stories, err := findWorkload(ctx, db, name)
	if err != nil || len(stories) > 0 {
		return stories, err
	}
	return nil, fmt.Errorf("no request or move has the id %.300q, and no workload has that name; "+
		"`gpuyard report usage` lists workloads, and "+
		"a request is recorded a moment after it ends, if its router has --nats-url and a recorder runs", id)
}

// Write prints explanations as paragraphs for people, or as a row each for programs. They must be of one kind.
func Write(w io.Writer, format render.Format, explanations []explain.Explanation) error {
	if format == render.FormatTable {
		return writeText(w, explanations)
	}

	table := render.Table{Columns: []string{"kind", "id", "time", "simulated", "explanation"}}
	if len(explanations) > 0 && explanations[0].Story != nil {
		table.Columns = append(table.Columns, storyColumns...)
	}

	for _, e := range explanations {
		row := []render.Cell{
			render.Text(e.Kind),
			render.Text(e.ID),
			render.Time(e.Time),
			render.Bool(e.Simulated),
			render.Text(strings.Join(e.Paragraphs, "\n")),
		}
		if e.Story != nil {
			facts, err := storyCells(e.Story)
			if err != nil {
				return err
			}
			row = append(row, facts...)
		}
		table.Add(row...)
	}
	return table.Write(w, format)
}

func writeText(w io.Writer, explanations []explain.Explanation) error {
	var texts []string
	for _, e := range explanations {
		var paragraphs []string
		for _, paragraph := range e.Paragraphs {
			paragraphs = append(paragraphs, render.Safe(paragraph))
		}
		texts = append(texts, strings.Join(paragraphs, "\n\n"))
	}

	_, err := fmt.Fprintln(w, strings.Join(texts, "\n\n---\n\n"))
	return err
}
