package main

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpuyard/gpuyard/internal/explain"
	"github.com/gpuyard/gpuyard/internal/query"
	"github.com/gpuyard/gpuyard/internal/render"
)

func newExplainCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "explain ID",
		Short: "Say in plain words why a request or a workload went where it did",
		Long: fmt.Sprintf(`For a request, given its X-Request-Id: why it went to its worker, what it waited for, what came second,
and how those GPUs were doing. A reused id shows its latest %d requests. For a move, give its migration id.`, explain.MaxRequests),
		Example: "  gpuyard explain 5f0c1d9e7a3b4c68a1d2e3f405162738",
		Args:    cobra.ExactArgs(1),
	}
	database, output := bindDatabase(cmd), bindOutput(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		db, err := database.open(cmd.Context(), time.Minute)
		if err != nil {
			return err
		}
		defer db.Close()
		found, err := findExplanations(cmd.Context(), db, strings.TrimSpace(args[0]))
		if err != nil {
			return err
		}
		if output.format() != render.FormatTable {
			return output.print(explanationTable(found))
		}
		return writeExplanations(cmd.OutOrStdout(), found)
	}
	return cmd
}

func findExplanations(ctx context.Context, db *query.DB, id string) ([]explain.Explanation, error) {
	if found, err := explain.Request(ctx, db, id); err != nil || len(found) > 0 {
		return found, err
	}
	steps, err := db.MigrationSteps(ctx, strings.ToValidUTF8(id, "?"))
	if err != nil {
		return nil, err
	}
	if len(steps) > 0 {
		return []explain.Explanation{{Kind: "migration", ID: id, Time: steps[0].Time, Simulated: steps[0].Simulated, Paragraphs: explain.Migration(steps)}}, nil
	}
	return nil, fmt.Errorf("no request or move has the id %.300q; a request is recorded a moment after it ends, if its router has --nats-url and a recorder runs", id)
}

func explanationTable(found []explain.Explanation) render.Table {
	table := render.Table{Columns: []string{"kind", "id", "time", "simulated", "explanation"}}
	for _, e := range found {
		table.Add(render.Text(e.Kind), render.Text(e.ID), render.Time(e.Time), render.Bool(e.Simulated), render.Text(strings.Join(e.Paragraphs, "\n")))
	}
	return table
}

func writeExplanations(w io.Writer, found []explain.Explanation) error {
	var stories []string
	for _, e := range found {
		var paragraphs []string
		for _, paragraph := range e.Paragraphs {
			paragraphs = append(paragraphs, render.Safe(paragraph))
		}
		stories = append(stories, strings.Join(paragraphs, "\n\n"))
	}
	_, err := fmt.Fprintln(w, strings.Join(stories, "\n\n---\n\n"))
	return err
}
