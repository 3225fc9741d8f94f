package planner_test

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/testkit"
	"github.com/gpuyard/gpuyard/internal/testkit/fakenvml"
)

func TestAJobMovesAndSQLTellsTheStory(t *testing.T) {
	n := newNode(t)
	fixed := n.startJob()
	movable := n.startJob("--movable")
	n.startPlanner()

	starts := movable.awaitStarts(2)
	assert.Equal(t, fakenvml.UUID(0), starts[0].gpu)
	assert.Equal(t, fakenvml.UUID(1), starts[1].gpu)
	assert.Positive(t, starts[1].step)
	assert.Equal(t, movable.awaitFile("checkpoint"), strconv.Itoa(starts[1].step), "it resumes from its checkpoint")

	n.awaitSteps("proposed started done measured")
	n.awaitGrants(1, 1)
	assert.False(t, starts[0].running())
	assert.True(t, starts[1].running())
	assert.True(t, fixed.awaitStarts(1)[0].running())
	assert.NoFileExists(t, filepath.Join(fixed.dir, "stopping"), "the job that did not opt in is never touched")

	measured := `(SELECT * FROM gpuyard.migrations WHERE step = 'measured') m`
	for _, condition := range []string{
		`m.cause = 'load' AND m.predicted_gain_percent > 0 AND m.measured_gain_percent > 0 AND m.measured_cost_seconds > 0`,
		`(SELECT array_agg(action ORDER BY time) FROM gpuyard.grants g WHERE g.grant_id = m.grant_id) = '{granted,adopted}'`,
		`EXISTS (SELECT FROM gpuyard.grants g WHERE g.workload = m.workload
			AND action = 'released' AND gpu_ids = ARRAY[m.from_gpu_id])`,
		`(SELECT count(DISTINCT gpu_id) FROM gpuyard.process_samples p WHERE p.workload = m.workload) = 2`,
		`(SELECT max(mean_percent) FROM gpuyard.trends t WHERE t.gpu_id = m.from_gpu_id) = 100`,
		`EXISTS (SELECT FROM gpuyard.trends t WHERE t.gpu_id = m.to_gpu_id AND t.workload = m.workload)`,
	} {
		testkit.AwaitValue(t, true, n.database, "SELECT "+condition+" FROM "+measured)
	}

	assert.Contains(t, n.output("plan"), "stay")
	migrationID := testkit.Value[string](t, n.database, "SELECT migration_id FROM "+measured)
	story := n.output("explain", migrationID)
	assert.Contains(t, strings.Join(strings.Fields(story), " "), "It helped")
}

func TestKillingThePlannerInMidMoveLeavesOneJobAndNoLeakedGrant(t *testing.T) {
	n := newNode(t)
	n.startJob()
	movable := n.startJob("--movable")

	// Without the file "go", the job stays in the middle of its move.
	movable.remove("go")
	planner := n.startPlanner()
	movable.awaitFile("stopping")
	planner.Kill()
	n.awaitGrants(2, 1)

	// The move finishes with no planner, and the next one only records it.
	movable.touch("go")
	starts := movable.awaitStarts(2)
	n.awaitGrants(1, 1)
	n.startPlanner()
	n.awaitSteps("proposed started done measured")
	n.awaitGrants(1, 1)

	assert.Equal(t, starts, movable.awaitStarts(2))
	assert.False(t, starts[0].running())
	assert.True(t, starts[1].running())
}

func TestAJobThatFailsOnTheTargetGoesBack(t *testing.T) {
	n := newNode(t)
	movable := n.startJob("--movable", "--probation", "1m")
	movable.touch("broken-" + fakenvml.UUID(1))
	n.startPlanner()
	n.output("drain", "n/"+fakenvml.UUID(0))

	back := movable.awaitStarts(2)[1]
	assert.Equal(t, fakenvml.UUID(0), back.gpu)
	assert.Equal(t, movable.awaitFile("checkpoint"), strconv.Itoa(back.step))
	n.awaitSteps("proposed started failed")
	n.awaitGrants(1, 0)
	assert.True(t, back.running())
}

func TestTheExampleExecutorMovesAnotherWorkload(t *testing.T) {
	n := newNode(t)
	executor := filepath.Join(t.TempDir(), "executor")
	build := exec.Command("go", "build", "-o", executor, "github.com/gpuyard/gpuyard/examples/executor")
	output, err := build.CombinedOutput()
	require.NoError(t, err, string(output))

	// This test's own process plays a busy workload, which shares the first GPU with a job that cannot move.
	n.gpus.Update(func(s *fakenvml.State) {
		s.GPUs[0].Processes = []fakenvml.Process{{PID: os.Getpid(), Memory: 1 << 30, Utilization: 90}}
		s.GPUs[0].Utilization = 100
	})
	n.startJob()

	// The executor's way to move a workload is to write the target to a file.
	moved := filepath.Join(t.TempDir(), "moved")
	cmd := exec.Command(executor, "-prefix", n.awaitWorkloadOf(os.Getpid()), "sh", "-c", `echo "$MOVE_TO_GPU" > "$0"`, moved)
	cmd.Env = []string{"GPUYARD_NATS_URL=" + n.nats.URL, "PATH=" + os.Getenv("PATH")}
	testkit.StartCommand(t, cmd)
	n.startPlanner()

	testkit.AwaitValue(t, "example-executor", n.database,
		`SELECT coalesce(max(executor), '') FROM gpuyard.migrations WHERE step = 'done'`)
	target, err := os.ReadFile(moved)
	require.NoError(t, err)
	assert.Equal(t, "n/"+fakenvml.UUID(1)+"\n", string(target))
	n.awaitGrants(1, 0)

	// Once it is all recorded, the history replays to the same decision.
	replay := append([]string{"replay", "migration", "--since", "7d", "--policy", "default", "--json"}, plannerSettings...)
	testkit.Await(t, func() error {
		stdout, stderr, _ := testkit.Run(t, n.withEnv(replay)...)
		if !strings.Contains(stdout, `"moves":1,`) {
			return errors.New(stdout + stderr)
		}
		return nil
	})
}
