package main

import (
	"cmp"
	"math"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpuyard/gpuyard/cmd/gpuyard/internal/replay"
	"github.com/gpuyard/gpuyard/internal/render"
	"github.com/gpuyard/gpuyard/internal/units"
)

// maxGPUsPerNode bounds the targets that the planner tries on a workload's own node.
const maxGPUsPerNode = 256

func newReplayMigrationCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "migration {TRACE | --since SPAN}",
		Short: "Try the planner's policies and settings on recorded demand",
		Long: `Simulate the planner on a trace, or on your own recorded trends. It runs the code that the planner runs.

TRACE is CSV with the columns time_s, workload, demand_percent and memory_mib, on an even grid, or - for standard input.
Demand above 100% of a GPU is lost, and so is a workload's while a move pauses it. A real GPU never shows more than 100%,
so on your own history compare overloaded_demand_percent, the share above the overload threshold.

With --consolidate it answers how many GPUs and nodes would have sufficed, what demand would have been lost, and what
the freed GPUs are worth. It also draws the GPUs needed over time.`,
		Example: `  gpuyard replay migration demand.csv --gpus 24 --gpu-memory 192GiB --policy never,default
  gpuyard replay migration --since 7d --min-gain 0.03
  gpuyard replay migration --since 7d --consolidate`,
		Args: cobra.MaximumNArgs(1),
	}
	flags := bindMigrationReplay(cmd)
	output := bindOutput(cmd)

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := flags.check(args); err != nil {
			return err
		}
		config, err := flags.config()
		if err != nil {
			return err
		}
		demand, err := flags.demand(args)
		if err != nil {
			return err
		}

		result, err := replay.Migration(cmd.Context(), config, demand)
		if err != nil {
			return err
		}
		if err := output.print(result.Table); err != nil || output.format() != render.FormatTable {
			return err
		}
		return result.WriteNeeds(cmd.OutOrStdout())
	}
	return cmd
}

// migrationReplayFlags are the flags of `replay migration`, as they were typed.
type migrationReplayFlags struct {
	cmd      *cobra.Command
	database *databaseFlags
	settings *plannerSettings

	policies    string
	gpus        int
	gpusPerNode int
	price       float64
	memory      units.Size
	observe     string
	moves       string
	since       string
	until       string
}

func bindMigrationReplay(cmd *cobra.Command) *migrationReplayFlags {
	f := &migrationReplayFlags{
		cmd:      cmd,
		database: bindDatabase(cmd),
		settings: bindPlannerSettings(cmd.Flags(), "", "policy"),
		memory:   192 << 30,
	}

	flags := cmd.Flags()
	flags.StringVar(&f.policies, "policy", "",
		"policies to compare, with commas between (default: never,threshold,default, or default alone with --moves or --consolidate)")
	flags.IntVar(&f.gpus, "gpus", 24, "GPUs to lay a trace over")
	flags.Var(&f.memory, "gpu-memory", "memory of each of them")
	flags.IntVar(&f.gpusPerNode, "gpus-per-node", 1, "how many of them share a node")
	flags.Float64Var(&f.price, "price", 0, "with --consolidate, the price of a GPU-hour on every model (default: those of db price)")
	flags.StringVar(&f.observe, "observe", "demand", "what the planner is shown: demand, or only what was served")
	flags.StringVar(&f.moves, "moves", "", "write one policy's moves to this `file`, as CSV")
	flags.StringVar(&f.since, "since", "", "replay the database's trends from this `time`, such as 7d or 2026-01-31")
	flags.StringVar(&f.until, "until", "now", "and up to this `time`")
	return f
}

// check refuses flags that are out of range, or that do not go together.
func (f *migrationReplayFlags) check(args []string) error {
	hasTrace := len(args) == 1
	typedRange := typed(f.cmd, "since") || typed(f.cmd, "until")
	typedGPUs := typed(f.cmd, "gpus") || typed(f.cmd, "gpu-memory") || typed(f.cmd, "gpus-per-node")

	switch {
	case !hasTrace && f.since == "", hasTrace && typedRange:
		return usagef("give either a trace, or --since to replay your own history")
	case !hasTrace && typedGPUs:
		return usagef("--since replays the GPUs that were recorded: leave out --gpus, --gpu-memory and --gpus-per-node")
	case f.gpus < 1 || f.gpus > 100_000:
		return usagef("--gpus is %d: give 1 to 100000", f.gpus)
	case f.gpusPerNode < 1 || f.gpusPerNode > maxGPUsPerNode:
		return usagef("--gpus-per-node is %d: give 1 to %d", f.gpusPerNode, maxGPUsPerNode)
	case math.IsNaN(f.price) || f.price < 0 || f.price > maxPrice:
		return usagef("--price is %v: give the price of one GPU-hour, such as 2.49", f.price)
	case f.memory < 1<<20 || f.memory > 1<<50:
		return usagef("--gpu-memory is %s: give a size with its unit, such as 80GiB", &f.memory)
	case f.observe != "demand" && f.observe != "served":
		return usagef("--observe is demand or served, not %q", f.observe)
	case f.moves != "" && strings.Contains(f.policies, ","):
		return usagef("--moves writes one policy's moves: give one --policy")
	case f.moves != "" && hasTrace && replay.SameFile(args[0], f.moves):
		return usagef("--moves names the trace itself: give another file")
	}
	return nil
}

// config reads the planner's settings once for each policy.
func (f *migrationReplayFlags) config() (replay.MigrationConfig, error) {
	config := replay.MigrationConfig{ObserveServed: f.observe == "served", MovesPath: f.moves}
	if f.price > 0 {
		config.Price = &f.price
	}

	// The file may ask for consolidation too. Each policy is named below, so any will do here.
	f.settings.given["policy"] = "default"
	shared, err := f.settings.read()
	if err != nil {
		return config, err
	}
	if typed(f.cmd, "price") && !shared.Consolidate {
		return config, usagef("--price is for the GPUs that --consolidate frees: give that too")
	}

	defaultPolicies := "never,threshold,default"
	if f.moves != "" || shared.Consolidate {
		defaultPolicies = "default"
	}

	for name := range strings.SplitSeq(cmp.Or(f.policies, defaultPolicies), ",") {
		f.settings.given["policy"] = name
		settings, err := f.settings.read()
		if err != nil {
			return config, err
		}
		policy := replay.MigrationPolicy{Name: strings.TrimSpace(name), Settings: settings}
		config.Policies = append(config.Policies, policy)
	}
	return config, nil
}

// demand is the trace if there is one, and otherwise the database's history.
func (f *migrationReplayFlags) demand(args []string) (replay.Demand, error) {
	if len(args) == 1 {
		return replay.Trace{Path: args[0], GPUs: f.gpus, GPUsPerNode: f.gpusPerNode, GPUBytes: int64(f.memory)}, nil
	}

	since, sinceErr := units.ParseTime(f.since, time.Now())
	until, untilErr := units.ParseTime(f.until, time.Now())
	if err := cmp.Or(sinceErr, untilErr); err != nil {
		return nil, usagef("--since and --until: %w", err)
	}
	url, err := f.database.require()
	if err != nil {
		return nil, err
	}

	return replay.History{
		DatabaseURL: url,
		Since:       since,
		Until:       until,
		Notes:       f.cmd.ErrOrStderr(),
	}, nil
}
