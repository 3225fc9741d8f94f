package main

import (
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/gpuyard/gpuyard/cmd/gpuyard/internal/service"
	"github.com/gpuyard/gpuyard/internal/units"
	"github.com/gpuyard/gpuyard/services/planner"
)

func newPlannerCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "planner",
		Short: "Move workloads between GPUs when that pays",
		Long: `Propose moves off GPUs that are overloaded, running out of memory, faulty or drained. With --consolidate
it also empties the GPUs and nodes whose work fits elsewhere. It only advises, unless --execute is given.
It needs the trends service, and with --execute the admission service. One replica leads, and the others stand by.`,
		Example: "  gpuyard planner --execute --config planner.yaml",
		Args:    cobra.NoArgs,
	}
	shared := bindService(cmd, natsRequired, 9404)
	flags := bindPlanner(cmd.Flags(), "")

	cmd.RunE = func(*cobra.Command, []string) error {
		config, err := flags.config()
		if err != nil {
			return err
		}
		return shared.serve(service.Planner(config))
	}
	return cmd
}

// plannerFlags are the flags of the planner, under its own command and under `up`.
type plannerFlags struct {
	planner.Config
	settings *plannerSettings
}

// bindPlanner puts the prefix before the names that other services have too.
func bindPlanner(flags *pflag.FlagSet, prefix string) *plannerFlags {
	f := &plannerFlags{
		Config:   planner.Config{ClaimTimeout: planner.DefaultClaimTimeout, MoveTimeout: planner.DefaultMoveTimeout},
		settings: bindPlannerSettings(flags, prefix),
	}

	flags.BoolVar(&f.Execute, "execute", false,
		"reserve each move's target, and offer the move to jobs under run --movable and to your executors")
	flags.Var((*units.Span)(&f.ClaimTimeout), "claim-timeout", "how long a move waits for an executor")
	flags.Var((*units.Span)(&f.MoveTimeout), "move-timeout", "how long a claimed move waits for the executor's report")
	return f
}

func (f *plannerFlags) config() (planner.Config, error) {
	config := f.Config
	settings, err := f.settings.read()
	if err != nil {
		return config, err
	}
	config.Settings = &settings

	if min(config.ClaimTimeout, config.MoveTimeout) <= 0 {
		return config, usagef("--claim-timeout and --move-timeout must be above 0")
	}
	if err := config.Check(); err != nil {
		return config, usagef("--%w", err)
	}
	return config, nil
}
