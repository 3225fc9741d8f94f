package replay

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/gpuyard/gpuyard/internal/render"
	"github.com/gpuyard/gpuyard/internal/sim/traffic"
	"github.com/gpuyard/gpuyard/internal/textfile"
	"github.com/gpuyard/gpuyard/services/router"
)

// RoutingConfig sets up a comparison of routing policies.
type RoutingConfig struct {
	// TracePath names a trace of requests, or is "-" for standard input.
	TracePath string
	// Policies are the names of the policies to compare.
	Policies []string
	// Simulation is the same for each policy. Its Policy, BlockTokens and Records are filled in here.
	Simulation router.ReplayConfig
	// RecordsPath, if set, names a file for the routing records. It allows only one policy.
	RecordsPath string
	// Notes is told of requests that are left out.
	Notes io.Writer
}

// Check reports a wrong setting.
func (c RoutingConfig) Check() error {
	if len(c.Policies) == 0 || (c.RecordsPath != "" && len(c.Policies) > 1) {
		return fmt.Errorf("--policy names %d policies: give at least one, and just one with --records", len(c.Policies))
	}
	if SameFile(c.TracePath, c.RecordsPath) {
		return fmt.Errorf("--records would overwrite the trace %s: name another file", c.TracePath)
	}

	for _, policy := range c.Policies {
		if err := c.simulationOf(policy).Check(); err != nil {
			return err
		}
	}
	return nil
}

func (c RoutingConfig) simulationOf(policy string) router.ReplayConfig {
	simulation := c.Simulation
	simulation.Policy = strings.TrimSpace(policy)
	return simulation
}

// Routing replays the trace under each policy, and returns a row for each. It writes the records only if that works.
func Routing(config RoutingConfig) (render.Table, error) {
	trace, err := readRequests(config.TracePath)
	if err != nil {
		return render.Table{}, err
	}

	config.Simulation.BlockTokens = trace.BlockTokens
	if trace.Failed > 0 {
		fmt.Fprintf(config.Notes, "Left out %s with no prompt or no answer.\n", render.CountOf(int64(trace.Failed), "failed request"))
	}

	table := render.Table{Columns: []string{
		"policy", "ttft_mean_ms", "ttft_p50_ms", "ttft_p99_ms", "latency_mean_ms", "cache_hit_ratio", "simulated",
	}}
	var records bytes.Buffer
	for _, policy := range config.Policies {
		simulation := config.simulationOf(policy)
		if config.RecordsPath != "" {
			simulation.Records = &records
		}

		result, err := router.Replay(trace.Requests, simulation)
		if err != nil {
			return render.Table{}, err
		}
		table.Add(
			render.Text(simulation.Policy),
			render.Float(result.TTFTMeanMS),
			render.Float(result.TTFTP50MS),
			render.Float(result.TTFTP99MS),
			render.Float(result.LatencyMeanMS),
			render.Float(result.CacheHitRatio),
			render.Bool(true),
		)
	}

	if config.RecordsPath == "" {
		return table, nil
	}
	return table, os.WriteFile(config.RecordsPath, records.Bytes(), 0o644)
}

func readRequests(path string) (traffic.Trace, error) {
	input, err := textfile.Open(path)
	if err != nil {
		return traffic.Trace{}, err
	}
	defer input.Close()

	trace, err := traffic.ReadTrace(textfile.NewReader(input))
	if err != nil {
		return traffic.Trace{}, fmt.Errorf("%s: %w", path, err)
	}
	return trace, nil
}
