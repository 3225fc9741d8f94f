package planner_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/testkit"
)

// writeFile writes a temporary file, and returns its path.
func writeFile(t *testing.T, name, text string) string {
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// crowdedTrace writes a trace that, laid over two GPUs, asks for 125% of GPU 0.
func crowdedTrace(t *testing.T) string {
	text := "time_s,workload,demand_percent,memory_mib\n"
	for i := range 10 {
		text += fmt.Sprintf("%d,a,75,20480\n%[1]d,b,0,1024\n%[1]d,c,50,10240\n", 60*i)
	}
	return writeFile(t, "demand.csv", text)
}

func TestReplayPrintsEachPolicyAndWritesTheMoves(t *testing.T) {
	t.Parallel()
	trace := crowdedTrace(t)

	const want = `{"policy":"never","lost_demand_percent":20,"moves":0,"refused_moves":0,"over_capacity_samples":0,"overloaded_demand_percent":36}
{"policy":"default","lost_demand_percent":11,"moves":1,"refused_moves":0,"over_capacity_samples":0,"overloaded_demand_percent":18}
`
	got := testkit.Output(t, "replay", "migration", trace, "--gpus", "2", "--policy", "never,default", "--json")
	assert.Equal(t, want, got)

	moves := filepath.Join(t.TempDir(), "moves.csv")
	testkit.Output(t, "replay", "migration", trace, "--gpus", "2", "--moves", moves)
	written, err := os.ReadFile(moves)
	require.NoError(t, err)
	assert.Equal(t, "time_s,workload,to_gpu\n240,c,1\n", string(written))
}

func TestConsolidationDrawsTheGPUsNeeded(t *testing.T) {
	t.Parallel()
	text := "time_s,workload,demand_percent,memory_mib\n"
	for i := range 40 {
		text += fmt.Sprintf("%d,a,10,1024\n%[1]d,b,10,1024\n", 60*i)
	}
	replay := []string{
		"replay", "migration", writeFile(t, "quiet.csv", text), "--gpus", "4", "--gpus-per-node", "2", "--consolidate",
	}

	assert.Contains(t, testkit.Output(t, append(replay, "--price", "6")...), `
4 ┤██████████
3 ┤██████████
2 ┤█████████████████████
1 ┤████████████████████████████████████████
0 └────────────────────────────────────────
   1m                                   40m

1 GPU on 1 node would have sufficed, once the work was gathered.
On average 2.0 of 4 GPUs were held, and 1.2 of 2 nodes. With no moves it was 2.5 GPUs.
0.22% of the demand was lost, in 1 move. With no moves it was 0.00%.
1.32 GPU-hours were freed, worth 7.90. With no moves, the GPUs that stood empty were worth 6.00.
`)

	row := testkit.Output(t, append(replay, "--json")...)
	assert.Contains(t, row, `"gpus_held_mean":2.025,"gpus_held_peak":1,"nodes_freed_mean":0.75,`)
	assert.True(t, strings.HasSuffix(row, `"money_saved":null}`+"\n"), row)
}

func TestAFlagBeatsAVariableWhichBeatsTheFile(t *testing.T) {
	t.Parallel()
	config := writeFile(t, "planner.yaml", "min_migration_size: 1TiB\n")
	withFile := []string{
		"replay", "migration", crowdedTrace(t), "--gpus", "2", "--policy", "default", "--json", "--config", config,
	}
	withVariable := append([]string{"GPUYARD_MIN_MIGRATION_SIZE=1"}, withFile...)
	withFlag := append(withVariable, "--min-migration-size", "99GiB")

	assert.Contains(t, testkit.Output(t, withFile...), `"moves":0`)
	assert.Contains(t, testkit.Output(t, withVariable...), `"moves":1`)
	assert.Contains(t, testkit.Output(t, withFlag...), `"moves":0`)
}

func TestWrongCallsAreRefusedByName(t *testing.T) {
	t.Parallel()
	trace := crowdedTrace(t)
	for want, args := range map[string][]string{
		"overload_threshold is 80":   {"planner", "--overload-threshold", "80"},
		"underutilization_threshold": {"GPUYARD_UNDERUTILIZATION_THRESHOLD=0.9", "planner"},
		"--window is 1ms":            {"trends", "--window", "1ms"},
		`unknown policy "best"`:      {"replay", "migration", trace, "--policy", "best"},
		"either a trace, or --since": {"replay", "migration"},
		"--gpus-per-node is 0":       {"replay", "migration", trace, "--gpus-per-node", "0"},
		"--price is -1":              {"replay", "migration", trace, "--consolidate", "--price", "-1"},
		"names the trace itself":     {"replay", "migration", trace, "--moves", trace},
	} {
		_, stderr, code := testkit.Run(t, args...)
		assert.Contains(t, stderr, want)
		assert.Equal(t, 2, code, want)
	}
}
