package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpuyard/gpuyard/internal/units"
	"github.com/gpuyard/gpuyard/services/trends"
)

func init() { register("", newTrendsCommand) }

func newTrendsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "trends",
		Short: "Sum up measurements as a trend for each GPU and workload",
		Long: `Publish, for each window of event time, each GPU's and workload's mean, peak, level, slope, forecast,
memory growth and coverage. One replica leads, and the others stand by.`,
		Args: cobra.NoArgs,
	}
	flags, window := bindService(cmd, natsRequired, 9403), bindTrends(cmd)
	cmd.RunE = func(*cobra.Command, []string) error {
		config, err := window.config()
		if err != nil {
			return err
		}
		return flags.serve(func(ctx context.Context, s service) error {
			config.Bus, config.Log, config.Ops = s.Bus, s.Log, s.Ops
			return trends.Run(ctx, config)
		})
	}
	return cmd
}

// trendsFlags are the trends service's own.
type trendsFlags struct{ window units.Span }

func bindTrends(cmd *cobra.Command) *trendsFlags {
	f := &trendsFlags{window: units.Span(time.Minute)}
	cmd.Flags().Var(&f.window, "window", "the time that one trend sums up, from 100ms to 24h")
	return f
}

// config returns a Config without its Bus, Log and Ops.
func (f *trendsFlags) config() (trends.Config, error) {
	config := trends.Config{Window: time.Duration(f.window)}
	if f.window <= 0 {
		return config, usagef("--window must be above 0")
	}
	if err := config.Check(); err != nil {
		return config, usagef("--%v", err)
	}
	return config, nil
}
