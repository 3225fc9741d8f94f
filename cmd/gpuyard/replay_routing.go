package main

import (
	"github.com/spf13/cobra"

	"github.com/gpuyard/gpuyard/cmd/gpuyard/internal/replay"
	"github.com/gpuyard/gpuyard/services/router"
)

func newReplayRoutingCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "routing TRACE",
		Short: "Compare routing policies on a trace of requests",
		Long: `Replay a trace through simulated engines and the code that the gateway runs, in virtual time.
TRACE, or - for standard input, is Azure's or BurstGPT's CSV, or Qwen-Bailian's or Mooncake's JSON Lines.
Mooncake's has timestamp (ms), input_length, output_length, and hash_ids with one id for each 512 tokens.
Times run from arrival, so they include the router's queue.`,
		Example: "  gpuyard replay routing conversation.jsonl --workers 8 --cache-blocks 2048 --speed 2 --policy default,lmetric",
		Args:    cobra.ExactArgs(1),
	}
	output := bindOutput(cmd)

	var config replay.RoutingConfig
	flags := cmd.Flags()
	flags.IntVar(&config.Simulation.Workers, "workers", 8, "simulated engines")
	flags.IntVar(&config.Simulation.CacheBlocks, "cache-blocks", 2048, "each engine's cache, in blocks of 512 tokens")
	flags.Float64Var(&config.Simulation.Speed, "speed", 1, "divide the trace's timestamps by this")
	flags.Uint64Var(&config.Simulation.Seed, "seed", 1, "seed that breaks ties")
	flags.StringSliceVar(&config.Policies, "policy", router.Policies(),
		"policies to compare; default stands for "+router.Policies()[0])
	flags.StringVar(&config.RecordsPath, "records", "",
		"write one policy's routing records to this `file`, a JSON line each")

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		config.TracePath = args[0]
		config.Notes = cmd.ErrOrStderr()
		if config.RecordsPath != "" && !flags.Changed("policy") {
			config.Policies = []string{"default"}
		}
		if err := config.Check(); err != nil {
			return usagef("%w", err)
		}

		table, err := replay.Routing(config)
		if err != nil {
			return err
		}
		return output.print(table)
	}
	return cmd
}
