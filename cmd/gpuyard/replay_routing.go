package main

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gpuyard/gpuyard/internal/render"
	"github.com/gpuyard/gpuyard/internal/sim/traffic"
	"github.com/gpuyard/gpuyard/internal/textfile"
	"github.com/gpuyard/gpuyard/services/router"
)

func newReplayRoutingCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "routing TRACE",
		Short: "Compare routing policies on a trace of requests",
		Long: `Replay a trace through simulated engines and the code that the gateway runs, in virtual time.
TRACE, or - for standard input, is JSON Lines in Mooncake's format: timestamp (ms), input_length, output_length,
and hash_ids with one id for each 512 tokens. Times run from arrival, so they include the router's queue.`,
		Example: "  gpuyard replay routing conversation.jsonl --workers 8 --cache-blocks 2048 --speed 2 --policy default,lmetric",
		Args:    cobra.ExactArgs(1),
	}
	var config router.ReplayConfig
	output, flags := bindOutput(cmd), cmd.Flags()
	flags.IntVar(&config.Workers, "workers", 8, "simulated engines")
	flags.IntVar(&config.CacheBlocks, "cache-blocks", 2048, "each engine's cache, in blocks of 512 tokens")
	flags.Float64Var(&config.Speed, "speed", 1, "divide the trace's timestamps by this")
	flags.Uint64Var(&config.Seed, "seed", 1, "seed that breaks ties")
	policies := flags.StringSlice("policy", router.Policies(), "policies to compare; default stands for "+router.Policies()[0])
	records := flags.String("records", "", "write one policy's routing records to this `file`, a JSON line each")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *records != "" && !flags.Changed("policy") {
			*policies = []string{"default"}
		}
		runs, err := routingRuns(config, *policies, args[0], *records)
		if err != nil {
			return usagef("%v", err)
		}
		table, err := replayRouting(args[0], runs, *records)
		if err != nil {
			return err
		}
		return output.print(table)
	}
	return cmd
}

// routingRuns checks the call, and returns a config for each policy.
func routingRuns(config router.ReplayConfig, policies []string, trace, records string) (runs []router.ReplayConfig, err error) {
	if len(policies) == 0 || (records != "" && len(policies) > 1) {
		return nil, fmt.Errorf("--policy names %d policies: give at least one, and just one with --records", len(policies))
	}
	if in, err := os.Stat(trace); err == nil {
		if out, err := os.Stat(records); err == nil && os.SameFile(in, out) {
			return nil, fmt.Errorf("--records would overwrite the trace %s: name another file", trace)
		}
	}
	for _, policy := range policies {
		config.Policy = strings.TrimSpace(policy)
		if err := config.Check(); err != nil {
			return nil, err
		}
		runs = append(runs, config)
	}
	return runs, nil
}

func replayRouting(path string, runs []router.ReplayConfig, recordsPath string) (render.Table, error) {
	table := render.Table{Columns: []string{"policy", "ttft_mean_ms", "ttft_p50_ms", "ttft_p99_ms", "latency_mean_ms", "cache_hit_ratio", "simulated"}}
	trace, err := readRoutingTrace(path)
	if err != nil {
		return table, err
	}
	var records bytes.Buffer
	for _, run := range runs {
		if recordsPath != "" {
			run.Records = &records
		}
		r, err := router.Replay(trace, run)
		if err != nil {
			return table, err
		}
		table.Add(render.Text(run.Policy), render.Float(r.TTFTMeanMS), render.Float(r.TTFTP50MS), render.Float(r.TTFTP99MS),
			render.Float(r.LatencyMeanMS), render.Float(r.CacheHitRatio), render.Bool(true))
	}
	if recordsPath != "" {
		err = os.WriteFile(recordsPath, records.Bytes(), 0o644)
	}
	return table, err
}

func readRoutingTrace(path string) ([]traffic.Request, error) {
	var in io.Reader = os.Stdin
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		in = file
	}
	trace, err := traffic.ReadTrace(textfile.NewReader(in))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return trace, nil
}
