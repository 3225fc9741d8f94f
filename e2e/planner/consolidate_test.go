package planner_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/testkit"
)

// awaitGPUsInUse waits until the jobs all run, on exactly so many GPUs.
func awaitGPUsInUse(t *testing.T, want int, jobs []job) {
	t.Helper()
	testkit.Await(t, func() error {
		inUse := map[string]bool{}
		for _, j := range jobs {
			start := j.lastStart()
			if !start.running() {
				return errors.New("a job is between two GPUs")
			}
			inUse[start.gpu] = true
		}

		if len(inUse) != want {
			return fmt.Errorf("the jobs use %v", inUse)
		}
		return nil
	})
}

func TestJobsAreGatheredAndSpreadOutAgain(t *testing.T) {
	n := newNodeOf(t, 3)
	var jobs []job
	for gpu := range 3 {
		jobs = append(jobs, n.startJobAs(jobShape{gpu: gpu, gib: 4, percent: 10}, "--movable"))
	}
	n.startPlanner("--consolidate", "--history-window-size", "12", "--migration-cooldown-secs", "0.3")

	const emptiedGPUs = `SELECT count(*) FILTER (WHERE kind = 'emptied') - count(*) FILTER (WHERE kind = 'reused')
		FROM gpuyard.actions WHERE gpu_id IS NOT NULL AND actor = 'planner' AND outcome = 'done'`
	awaitGPUsInUse(t, 1, jobs)
	testkit.AwaitValue(t, int64(2), n.database, emptiedGPUs)
	testkit.AwaitValue(t, "consolidation", n.database,
		`SELECT coalesce(string_agg(DISTINCT cause, ' '), '') FROM gpuyard.migrations WHERE step = 'done'`)

	for _, j := range jobs {
		j.touch("busy")
	}
	awaitGPUsInUse(t, 3, jobs)
	n.awaitGrants(1, 1, 1)
	testkit.AwaitValue(t, int64(0), n.database, emptiedGPUs)
	assert.Zero(t, testkit.Value[int64](t, n.database, `SELECT count(*) FROM gpuyard.actions WHERE gpu_id IS NULL`),
		"the node was never empty")

	// Its own history is too short to free a GPU.
	answer := n.output("replay", "migration", "--since", "1h", "--consolidate")
	assert.Contains(t, answer, "3 GPUs on 1 node would have sufficed")
}

func TestAnImportedHistorySaysHowManyGPUsWouldDo(t *testing.T) {
	n := newServices(t)

	// Four quiet GPUs for two hours, with no word of their processes.
	var log strings.Builder
	log.WriteString("timestamp, index, name, utilization.gpu [%], memory.used [MiB], memory.total [MiB]\n")
	for minute := range 120 {
		for gpu := range 4 {
			fmt.Fprintf(&log, "2020/01/01 %02d:%02d:30.000, %d, NVIDIA H100, 10 %%, 8192 MiB, 81920 MiB\n",
				minute/60, minute%60, gpu)
		}
	}
	n.start("trends")
	n.output("import", "--node", "old", writeFile(t, "smi.csv", log.String()))
	testkit.AwaitValue(t, true, n.database, `SELECT count(DISTINCT time) >= 119 FROM gpuyard.trends`)

	replay := []string{"replay", "migration", "--since", "2019-12-30", "--consolidate"}
	answer := n.output(replay...)
	assert.Contains(t, answer, "1 GPU on 1 node would have sufficed")
	assert.Contains(t, answer, "gpuyard db price")

	n.output("db", "price", "H100", "2")
	var row struct {
		Hours float64 `json:"gpu_hours_freed"`
		Money float64 `json:"money_saved"`
	}
	require.NoError(t, json.Unmarshal([]byte(n.output(append(replay, "--json")...)), &row))
	assert.InDelta(t, 4.5, row.Hours, 0.5, "three GPUs, for all but about the first half hour")
	assert.InDelta(t, 2*row.Hours, row.Money, 1e-6)
}
