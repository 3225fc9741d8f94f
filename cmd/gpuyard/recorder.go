package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpuyard/gpuyard/internal/units"
	"github.com/gpuyard/gpuyard/services/recorder"
)

func init() { register("", newRecorderCommand) }

func newRecorderCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "recorder",
		Short: "Store every event in PostgreSQL, exactly once",
		Long: `Store every event of the streams in PostgreSQL, exactly once. It migrates the schema at start,
keeps the hourly rollups and drops what is past its retention. Several recorders share the work.`,
		Args: cobra.NoArgs,
	}
	flags, database, retention := bindService(cmd, natsRequired, 9405), bindDatabase(cmd), bindRetention(cmd)
	writers := cmd.Flags().Int("writers", 2, "batches of measurements to store at once, from 1 to 64")
	cmd.RunE = func(*cobra.Command, []string) error {
		config, err := retention.config()
		if err != nil {
			return err
		}
		if config.Writers = *writers; *writers < 1 || *writers > 64 {
			return usagef("--writers is %d: give 1 to 64", *writers)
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

// retentionFlags say how long a recorder keeps live data.
type retentionFlags struct{ samples, requests, events units.Span }

func bindRetention(cmd *cobra.Command) *retentionFlags {
	const day = units.Span(24 * time.Hour)
	f := &retentionFlags{samples: 30 * day, requests: 30 * day, events: 400 * day}
	cmd.Flags().Var(&f.samples, "keep-samples", "how long to keep live raw samples and trends; hourly rollups and imports stay")
	cmd.Flags().Var(&f.requests, "keep-requests", "how long to keep routing records")
	cmd.Flags().Var(&f.events, "keep-events", "how long to keep faults, grants, moves, gaps and past workloads")
	return f
}

// config returns a recorder's Config with only the retention set.
func (f *retentionFlags) config() (recorder.Config, error) {
	if min(f.samples, f.requests, f.events) <= 0 {
		return recorder.Config{}, usagef("--keep-samples, --keep-requests and --keep-events must be above 0: to keep everything, give 36500d")
	}
	return recorder.Config{KeepSamples: time.Duration(f.samples), KeepRequests: time.Duration(f.requests), KeepEvents: time.Duration(f.events)}, nil
}
