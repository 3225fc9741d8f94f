package planner_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/testkit"
	"github.com/gpuyard/gpuyard/internal/testkit/fakenvml"
	"github.com/gpuyard/gpuyard/libs/client"
	"github.com/gpuyard/gpuyard/libs/client/grants"
)

func TestMain(m *testing.M) { testkit.Main(m) }

// trainer counts steps, uses half of its GPU, and on SIGTERM saves its step once the file "go" exists.
// Each start adds "PID GPU STEP" to the file "starts".
const trainer = `cd "$1"
[ -e "broken-$CUDA_VISIBLE_DEVICES" ] && exit 3
step=$(cat checkpoint 2>/dev/null || echo 0)
trap 'touch stopping; until [ -e go ]; do sleep 0.05; done; echo $step > checkpoint; exit 0' TERM
echo "process gpu=$CUDA_VISIBLE_DEVICES pid=$$ memory=2G util=50" >> "$2"
echo "$$ $CUDA_VISIBLE_DEVICES $step" >> starts
while :; do step=$((step+1)); sleep 0.05; done`

// node is a machine with two GPUs, and every service but the planner.
type node struct {
	*testing.T
	gpus     *fakenvml.Library
	nats     *testkit.NATSServer
	database string
}

func newNode(t *testing.T) *node {
	t.Parallel()
	n := &node{T: t, nats: testkit.NATS(t), database: testkit.Database(t)}
	n.gpus = fakenvml.NewDriver(t, fakenvml.DriverCurrent, fakenvml.State{Reap: true, GPUs: []fakenvml.GPU{{}, {}}})
	n.start(append([]string{"producer", "--node", "n", "--interval", "100ms", "--spool-dir", t.TempDir()}, n.gpus.Flags()...)...)
	n.start("admission")
	n.start("trends", "--window", "300ms")
	n.start("recorder")
	return n
}

func (n *node) with(args []string) []string {
	return append([]string{"GPUYARD_NATS_URL=" + n.nats.URL, "GPUYARD_DATABASE_URL=" + n.database}, args...)
}

func (n *node) start(args ...string) *testkit.Process { return testkit.Start(n, n.with(args)...) }
func (n *node) output(args ...string) string          { return testkit.Output(n, n.with(args)...) }

// plannerSettings suit a job that restarts at once, and windows that are a fraction of a second.
var plannerSettings = []string{"--transfer-cost-base", "0.1", "--transfer-cost-per-byte", "0", "--horizon-windows", "6", "--migration-cooldown-secs", "1h"}

func (n *node) planner() *testkit.Process {
	return n.start(append([]string{"planner", "--execute"}, plannerSettings...)...)
}

// job is a trainer under `gpuyard run`.
type job struct {
	*node
	dir string
}

type jobStart struct {
	pid, step int
	gpu       string
}

func (n *node) job(flags ...string) job {
	j := job{n, n.TempDir()}
	j.touch("go")
	args := append([]string{"run", "--node", "n", "--memory", "4GiB", "--gpu", fakenvml.UUID(0), "--probation", "1s", "--grace", "2m"}, flags...)
	n.start(append(args, "--", "sh", "-c", trainer, "trainer", j.dir, n.gpus.JobsPath)...)
	n.Cleanup(func() { j.touch("go") })
	j.starts(1)
	return j
}

func (j job) touch(name string) {
	require.NoError(j, os.WriteFile(filepath.Join(j.dir, name), nil, 0o600))
}

func (j job) read(name string) (text string) {
	testkit.Await(j, func() error {
		body, err := os.ReadFile(filepath.Join(j.dir, name))
		text = strings.TrimSpace(string(body))
		return err
	})
	return text
}

// starts waits until the job has started exactly so many times.
func (j job) starts(times int) (starts []jobStart) {
	j.Helper()
	testkit.Await(j, func() error {
		starts = nil
		for line := range strings.Lines(j.read("starts")) {
			var s jobStart
			if _, err := fmt.Sscan(line, &s.pid, &s.gpu, &s.step); err != nil {
				return err
			}
			starts = append(starts, s)
		}
		if len(starts) != times {
			return fmt.Errorf("the job has started as %v", starts)
		}
		return nil
	})
	return starts
}

func (s jobStart) runs() bool { return syscall.Kill(s.pid, 0) == nil }

func (n *node) awaitSteps(want string) {
	n.Helper()
	testkit.AwaitValue(n, want, n.database, `SELECT coalesce(string_agg(step, ' ' ORDER BY time), '') FROM gpuyard.migrations`)
}

// awaitGrants waits until admission holds so many grants on each of the two GPUs.
func (n *node) awaitGrants(want [2]int) {
	n.Helper()
	c := client.Over(n.nats.Bus(), nil)
	testkit.Await(n, func() error {
		listing, err := c.List(n.Context(), grants.Query{})
		var got [2]int
		for _, g := range listing.Grants {
			got[g.GPUs[0].VendorIndex]++
		}
		if err == nil && got != want {
			err = fmt.Errorf("the GPUs have %v grants", got)
		}
		return err
	})
}

func TestAJobMovesAndSQLTellsTheStory(t *testing.T) {
	n := newNode(t)
	fixed, movable := n.job(), n.job("--movable")
	n.planner()

	starts := movable.starts(2)
	assert.Equal(t, []string{fakenvml.UUID(0), fakenvml.UUID(1)}, []string{starts[0].gpu, starts[1].gpu})
	assert.Positive(t, starts[1].step)
	assert.Equal(t, movable.read("checkpoint"), strconv.Itoa(starts[1].step), "it resumes from its checkpoint")
	n.awaitSteps("proposed started done measured")
	n.awaitGrants([2]int{1, 1})
	assert.Equal(t, []bool{false, true, true}, []bool{starts[0].runs(), starts[1].runs(), fixed.starts(1)[0].runs()})
	assert.NoFileExists(t, filepath.Join(fixed.dir, "stopping"), "the job that did not opt in is never touched")

	measured := `(SELECT * FROM gpuyard.migrations WHERE step = 'measured') m`
	for _, claim := range []string{
		`m.cause = 'load' AND m.predicted_gain_percent > 0 AND m.measured_gain_percent > 0 AND m.measured_cost_seconds > 0`,
		`(SELECT array_agg(action ORDER BY time) FROM gpuyard.grants g WHERE g.grant_id = m.grant_id) = '{granted,adopted}'`,
		`EXISTS (SELECT FROM gpuyard.grants g WHERE g.workload = m.workload AND action = 'released' AND gpu_ids = ARRAY[m.from_gpu_id])`,
		`(SELECT count(DISTINCT gpu_id) FROM gpuyard.process_samples p WHERE p.workload = m.workload) = 2`,
		`(SELECT max(mean_percent) FROM gpuyard.trends t WHERE t.gpu_id = m.from_gpu_id) = 100`,
		`EXISTS (SELECT FROM gpuyard.trends t WHERE t.gpu_id = m.to_gpu_id AND t.workload = m.workload)`,
	} {
		testkit.AwaitValue(t, true, n.database, "SELECT "+claim+" FROM "+measured)
	}
	assert.Contains(t, n.output("plan"), "stay")
	story := n.output("explain", testkit.Value[string](t, n.database, "SELECT migration_id FROM "+measured))
	assert.Contains(t, strings.Join(strings.Fields(story), " "), "It helped")
}

func TestKillingThePlannerInMidMoveLeavesOneJobAndNoLeakedGrant(t *testing.T) {
	n := newNode(t)
	n.job()
	movable := n.job("--movable")
	require.NoError(t, os.Remove(filepath.Join(movable.dir, "go")))
	planner := n.planner()
	movable.read("stopping")
	planner.Kill()
	n.awaitGrants([2]int{2, 1})

	movable.touch("go")
	starts := movable.starts(2)
	n.awaitGrants([2]int{1, 1})
	n.planner()
	n.awaitSteps("proposed started done measured")
	n.awaitGrants([2]int{1, 1})
	assert.Equal(t, starts, movable.starts(2))
	assert.Equal(t, []bool{false, true}, []bool{starts[0].runs(), starts[1].runs()})
}

func TestAJobThatFailsOnTheTargetGoesBack(t *testing.T) {
	n := newNode(t)
	movable := n.job("--movable", "--probation", "1m")
	movable.touch("broken-" + fakenvml.UUID(1))
	n.planner()
	n.output("drain", "n/"+fakenvml.UUID(0))

	back := movable.starts(2)[1]
	assert.Equal(t, fakenvml.UUID(0), back.gpu)
	assert.Equal(t, movable.read("checkpoint"), strconv.Itoa(back.step))
	n.awaitSteps("proposed started failed")
	n.awaitGrants([2]int{1, 0})
	assert.True(t, back.runs())
}

func TestTheExampleExecutorMovesAnotherWorkload(t *testing.T) {
	n := newNode(t)
	executor, moved := filepath.Join(t.TempDir(), "executor"), filepath.Join(t.TempDir(), "moved")
	built, err := exec.Command("go", "build", "-o", executor, "github.com/gpuyard/gpuyard/examples/executor").CombinedOutput()
	require.NoError(t, err, string(built))
	n.gpus.Update(func(s *fakenvml.State) {
		s.GPUs[0].Processes = []fakenvml.Process{{PID: os.Getpid(), Memory: 1 << 30, Utilization: 90}}
		s.GPUs[0].Utilization = 100
	})
	n.job()
	cmd := exec.Command(executor, "-prefix", n.workloadOf(os.Getpid()), "sh", "-c", `echo "$MOVE_TO_GPU" > "$0"`, moved)
	cmd.Env = []string{"GPUYARD_NATS_URL=" + n.nats.URL, "PATH=" + os.Getenv("PATH")}
	testkit.StartCommand(t, cmd)
	n.planner()

	testkit.AwaitValue(t, "example-executor", n.database, `SELECT coalesce(max(executor), '') FROM gpuyard.migrations WHERE step = 'done'`)
	target, err := os.ReadFile(moved)
	require.NoError(t, err)
	assert.Equal(t, "n/"+fakenvml.UUID(1)+"\n", string(target))
	n.awaitGrants([2]int{1, 0})

	testkit.Await(t, func() error { // once it is all recorded, the history replays to the same decision
		replayed, stderr, _ := testkit.Run(t, n.with(append([]string{"replay", "migration", "--since", "7d", "--policy", "default", "--json"}, plannerSettings...))...)
		if !strings.Contains(replayed, `"moves":1,`) {
			return errors.New(replayed + stderr)
		}
		return nil
	})
}

func (n *node) workloadOf(pid int) string {
	testkit.AwaitValue(n, true, n.database, `SELECT count(*) > 0 FROM gpuyard.process_samples WHERE process_id = $1`, pid)
	return testkit.Value[string](n, n.database, `SELECT max(workload) FROM gpuyard.process_samples WHERE process_id = $1`, pid)
}
