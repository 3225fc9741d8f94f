package main

import (
	"context"
	"os"
	"runtime/debug"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpuyard/gpuyard/internal/units"
	"github.com/gpuyard/gpuyard/services/recorder"
)

func newRecorderCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "recorder",
		Short: "Store every event in PostgreSQL, exactly once",
		Long: `Store every event of the streams in PostgreSQL, exactly once. It migrates the schema at start,
keeps the hourly rollups and drops what is past its retention. Several recorders share the work.`,
		Args: cobra.NoArgs,
	}
	const day = 24 * time.Hour
	config := recorder.Config{KeepSamples: 30 * day, KeepRequests: 30 * day, KeepEvents: 400 * day}
	flags, database := bindService(cmd, natsRequired, 9405), bindDatabase(cmd)
	cmd.Flags().IntVar(&config.Writers, "writers", 2, "batches of measurements to store at once, from 1 to 64")
	cmd.Flags().Var((*units.Span)(&config.KeepSamples), "keep-samples", "how long to keep live raw samples and trends; hourly rollups and imports stay")
	cmd.Flags().Var((*units.Span)(&config.KeepRequests), "keep-requests", "how long to keep routing records")
	cmd.Flags().Var((*units.Span)(&config.KeepEvents), "keep-events", "how long to keep faults, grants, moves, gaps and past workloads")
	// Left alone, the heap of a recorder with a backlog doubles. GOMEMLIMIT comes first, and up skips this.
	cmd.PreRun = func(*cobra.Command, []string) {
		if os.Getenv("GOMEMLIMIT") == "" {
			debug.SetMemoryLimit(int64(96+48*config.Writers) << 20)
		}
	}
	cmd.RunE = func(*cobra.Command, []string) (err error) {
		if min(config.KeepSamples, config.KeepRequests, config.KeepEvents) <= 0 {
			return usagef("--keep-samples, --keep-requests and --keep-events must be above 0: to keep everything, give 36500d")
		}
		if config.Writers < 1 || config.Writers > 64 {
			return usagef("--writers is %d: give 1 to 64", config.Writers)
		}
		if config.DatabaseURL, err = database.require(); err != nil {
			return err
		}
		return flags.serve(func(ctx context.Context, s service) error {
			config.Bus, config.Log, config.Ops = s.Bus, s.Log, s.Ops
			return recorder.Run(ctx, config)
		})
	}
	return cmd
}
