package main

import (
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/gpuyard/gpuyard/cmd/gpuyard/internal/service"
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
	shared := bindService(cmd, natsRequired, 9403)
	flags := bindTrends(cmd.Flags())

	cmd.RunE = func(*cobra.Command, []string) error {
		config, err := flags.config()
		if err != nil {
			return err
		}
		return shared.serve(service.Trends(config))
	}
	return cmd
}

// trendsFlags are the flags of the trends service, under its own command and under `up`.
type trendsFlags struct {
	trends.Config
}

func bindTrends(flags *pflag.FlagSet) *trendsFlags {
	f := &trendsFlags{trends.Config{Window: time.Minute}}
	flags.Var((*units.Span)(&f.Window), "window", "the time that one trend sums up, from 100ms to 24h")
	return f
}

func (f *trendsFlags) config() (trends.Config, error) {
	if f.Window <= 0 {
		return f.Config, usagef("--window must be above 0")
	}
	if err := f.Check(); err != nil {
		return f.Config, usagef("--%w", err)
	}
	return f.Config, nil
}
