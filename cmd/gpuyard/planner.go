package main

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpuyard/gpuyard/internal/units"
	"github.com/gpuyard/gpuyard/services/planner"
)

func newPlannerCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "planner",
		Short: "Move workloads between GPUs when that pays",
		Long: `Propose moves off GPUs that are overloaded, running out of memory, faulty or drained. It only advises,
unless --execute is given. It needs the trends service, and with --execute the admission service.
One replica leads, and the others stand by.`,
		Example: "  gpuyard planner --execute --config planner.yaml",
		Args:    cobra.NoArgs,
	}
	flags, settings := bindService(cmd, natsRequired, 9404), bindPlannerSettings(cmd)
	execute := cmd.Flags().Bool("execute", false, "reserve each move's target, and offer the move to jobs under run --movable and to your executors")
	claim, move := units.Span(planner.DefaultClaimTimeout), units.Span(planner.DefaultMoveTimeout)
	cmd.Flags().Var(&claim, "claim-timeout", "how long a move waits for an executor")
	cmd.Flags().Var(&move, "move-timeout", "how long a claimed move waits for the executor's report")
	cmd.RunE = func(*cobra.Command, []string) error {
		read, err := settings.read()
		if err != nil {
			return err
		}
		config := planner.Config{Settings: &read, Execute: *execute, ClaimTimeout: time.Duration(claim), MoveTimeout: time.Duration(move)}
		if min(claim, move) <= 0 {
			return usagef("--claim-timeout and --move-timeout must be above 0")
		} else if err := config.Check(); err != nil {
			return usagef("--%v", err)
		}
		return flags.serve(func(ctx context.Context, s service) error {
			config.Bus, config.Log, config.Ops = s.Bus, s.Log, s.Ops
			return planner.Run(ctx, config)
		})
	}
	return cmd
}

// plannerSettings gathers a flag for each of the planner's settings, and the file that they override.
type plannerSettings struct {
	file  string
	given map[string]string
}

func bindPlannerSettings(cmd *cobra.Command, except ...string) *plannerSettings {
	s := &plannerSettings{given: map[string]string{}}
	cmd.Flags().StringVar(&s.file, "config", "", "YAML or JSON `file` of settings, named like their flags with _ for -; flags and variables beat it")
	for _, setting := range planner.DescribeSettings() {
		if slices.Contains(except, setting.Key) {
			continue
		}
		flag := cmd.Flags().VarPF(settingFlag{setting, s.given}, strings.ReplaceAll(setting.Key, "_", "-"), "", setting.Help)
		if setting.Type == "bool" {
			flag.NoOptDefVal = "true"
		}
	}
	return s
}

func (s *plannerSettings) read() (planner.Settings, error) {
	settings, err := planner.ReadSettings(s.file, s.given)
	if _, unreadable := errors.AsType[*fs.PathError](err); err != nil && !unreadable {
		err = usagef("%v", err)
	}
	return settings, err
}

// settingFlag keeps a flag's text, for the planner to read together with the file.
type settingFlag struct {
	setting planner.Setting
	given   map[string]string
}

func (f settingFlag) Set(text string) error { f.given[f.setting.Key] = text; return nil }
func (f settingFlag) Type() string          { return f.setting.Type }

func (f settingFlag) String() string {
	if text, ok := f.given[f.setting.Key]; ok {
		return text
	}
	return f.setting.Default
}
