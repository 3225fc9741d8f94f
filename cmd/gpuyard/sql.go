package main

import (
	"cmp"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpuyard/gpuyard/internal/query"
	"github.com/gpuyard/gpuyard/internal/render"
	"github.com/gpuyard/gpuyard/internal/textfile"
	"github.com/gpuyard/gpuyard/internal/units"
)

const maxStatementBytes = 1 << 20

func newSQLCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "sql [QUERY | -]",
		Short: "Run a read-only query",
		Long: "Run one read-only statement, given as an argument or, with -, on standard input. " +
			"With neither, list the views and functions.",
		Example: `  gpuyard sql "SELECT gpu_id, avg(utilization_percent) FROM gpuyard.gpu_samples GROUP BY 1"`,
		Args:    cobra.MaximumNArgs(1),
	}
	database := bindDatabase(cmd)
	output := bindOutput(cmd)
	timeout := units.Span(10 * time.Minute)
	cmd.Flags().Var(&timeout, "timeout", "how long the statement may run, or 0 for no limit")

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		statement := cmp.Or(strings.Join(args, ""), query.ListViews)
		if statement == "-" {
			text, err := textfile.Read("-", maxStatementBytes)
			if err != nil {
				return err
			}
			statement = string(text)
		}

		db, err := database.open(cmd.Context(), time.Duration(timeout))
		if err != nil {
			return err
		}
		defer db.Close()

		// The writer is made once the columns are known. Rows that came before an error are printed too.
		var writer *render.Writer
		err = db.Stream(cmd.Context(), func(columns []string) func(...render.Cell) error {
			writer = render.NewWriter(cmd.OutOrStdout(), output.format(), columns)
			return writer.Row
		}, statement)
		if writer == nil {
			return err
		}
		return cmp.Or(err, writer.Flush())
	}
	return cmd
}
