package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpuyard/gpuyard/internal/units"
	"github.com/gpuyard/gpuyard/services/trends"
)

func newTrendsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "trends",
		Short: "Sum up measurements as a trend for each GPU and workload",
		Long: `Publish, for each window of event time, each GPU's and workload's mean, peak, level, slope, forecast,
memory growth and coverage. One replica leads, and the others stand by.`,
		Args: cobra.NoArgs,
	}
	flags, config := bindService(cmd, natsRequired, 9403), trends.Config{Window: time.Minute}
	cmd.Flags().Var((*units.Span)(&config.Window), "window", "the time that one trend sums up, from 100ms to 24h")
	cmd.RunE = func(*cobra.Command, []string) error {
		if config.Window <= 0 {
			return usagef("--window must be above 0")
		}
		if err := config.Check(); err != nil {
			return usagef("--%v", err)
		}
		return flags.serve(func(ctx context.Context, s service) error {
			config.Bus, config.Log, config.Ops = s.Bus, s.Log, s.Ops
			return trends.Run(ctx, config)
		})
	}
	return cmd
}
