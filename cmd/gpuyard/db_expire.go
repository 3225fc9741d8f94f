package main

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpuyard/gpuyard/internal/units"
	"github.com/gpuyard/gpuyard/services/recorder"
)

func newExpireImportsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "expire-imports --before TIME",
		Short: "Drop old imported samples, and keep their rollups",
		Long: `Drop the raw imported samples and trends of each UTC month that has ended by --before.
They are rolled up first, and the hourly rollups stay. Nothing else ever drops imported samples.`,
		Example: "  gpuyard db expire-imports --before 2026-01-01",
		Args:    cobra.NoArgs,
	}
	database := bindDatabase(cmd)
	beforeText := cmd.Flags().String("before", "", "a `time` in UTC, such as 2026-01-01, or a span before now, such as 90d")

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		before, err := units.ParseTime(*beforeText, time.Now().UTC())
		if err != nil {
			return usagef("--before: %w", err)
		}
		url, err := database.require()
		if err != nil {
			return err
		}

		// Some months may have been dropped before an error, and the user must hear of those too.
		months, err := recorder.ExpireImports(cmd.Context(), url, before)
		out := cmd.OutOrStdout()
		for _, month := range months {
			fmt.Fprintf(out, "Dropped the imported samples of %s.\n", month.Format("2006-01"))
		}
		if err == nil && len(months) == 0 {
			fmt.Fprintf(out, "No month of imported samples ends by %s, so nothing was dropped.\n",
				before.Format(time.RFC3339))
		}
		return err
	}
	return cmd
}
