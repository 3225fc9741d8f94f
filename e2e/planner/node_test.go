package planner_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/testkit"
	"github.com/gpuyard/gpuyard/internal/testkit/fakenvml"
	"github.com/gpuyard/gpuyard/libs/client"
	"github.com/gpuyard/gpuyard/libs/client/grants"
)

func TestMain(m *testing.M) { testkit.Main(m) }

// trainer counts steps and uses the memory and the share of its GPU that it is given. Once the file "busy" exists,
// it starts a worker that uses 50% more. Each start adds "PID GPU STEP" to the file "starts".
// On SIGTERM it makes the file "stopping", waits until the file "go" exists, and saves its step in "checkpoint".
// It fails at once on a GPU for which the file "broken-GPU" exists.
const trainer = `cd "$1"
[ -e "broken-$CUDA_VISIBLE_DEVICES" ] && exit 3
step=$(cat checkpoint 2>/dev/null || echo 0)
trap 'touch stopping; [ -z "$worker" ] || kill $worker; until [ -e go ]; do sleep 0.05; done; echo $step > checkpoint; exit 0' TERM
echo "process gpu=$CUDA_VISIBLE_DEVICES pid=$$ memory=$3 util=$4" >> "$2"
echo "$$ $CUDA_VISIBLE_DEVICES $step" >> starts
while :; do
	if [ -e busy ] && [ -z "$worker" ]; then
		sleep 3600 & worker=$!
		echo "process gpu=$CUDA_VISIBLE_DEVICES pid=$worker memory=1M util=50" >> "$2"
	fi
	step=$((step+1))
	sleep 0.05
done`

// plannerSettings suit a job that restarts at once, and windows that are a fraction of a second.
var plannerSettings = []string{
	"--transfer-cost-base", "0.1",
	"--transfer-cost-per-byte", "0",
	"--horizon-windows", "6",
	"--migration-cooldown-secs", "1h",
}

// node is a machine with GPUs of 80 GiB, and every service but the planner.
type node struct {
	*testing.T
	gpus     *fakenvml.Library
	nats     *testkit.NATSServer
	database string
}

// newServices starts only NATS, the database and the recorder.
func newServices(t *testing.T) *node {
	t.Parallel()
	n := &node{T: t, nats: testkit.NATS(t), database: testkit.Database(t)}
	n.start("recorder")
	return n
}

func newNode(t *testing.T) *node { return newNodeOf(t, 2) }

func newNodeOf(t *testing.T, gpus int) *node {
	n := newServices(t)
	n.gpus = fakenvml.NewDriver(t, fakenvml.DriverCurrent, fakenvml.State{Reap: true, GPUs: make([]fakenvml.GPU, gpus)})

	producer := []string{"producer", "--node", "n", "--interval", "100ms", "--spool-dir", t.TempDir()}
	n.start(append(producer, n.gpus.Flags()...)...)
	n.start("admission")
	n.start("trends", "--window", "300ms")
	return n
}

// withEnv puts the variables that name the node's servers before a command's arguments.
func (n *node) withEnv(args []string) []string {
	return append([]string{"GPUYARD_NATS_URL=" + n.nats.URL, "GPUYARD_DATABASE_URL=" + n.database}, args...)
}

func (n *node) start(args ...string) *testkit.Process { return testkit.Start(n, n.withEnv(args)...) }

func (n *node) output(args ...string) string { return testkit.Output(n, n.withEnv(args)...) }

func (n *node) startPlanner(flags ...string) *testkit.Process {
	return n.start(slices.Concat([]string{"planner", "--execute"}, plannerSettings, flags)...)
}

// awaitSteps waits until the database has exactly these steps of moves, with spaces between.
func (n *node) awaitSteps(want string) {
	n.Helper()
	const query = `SELECT coalesce(string_agg(step, ' ' ORDER BY time), '') FROM gpuyard.migrations`
	testkit.AwaitValue(n, want, n.database, query)
}

// awaitGrants waits until admission holds so many grants on each GPU.
func (n *node) awaitGrants(want ...int) {
	n.Helper()
	c := client.Over(n.nats.Bus(), nil)
	testkit.Await(n, func() error {
		listing, err := c.List(n.Context(), grants.Query{})
		if err != nil {
			return err
		}

		got := make([]int, len(want))
		for _, g := range listing.Grants {
			got[g.GPUs[0].VendorIndex]++
		}
		if !slices.Equal(got, want) {
			return fmt.Errorf("the GPUs have %v grants", got)
		}
		return nil
	})
}

// awaitWorkloadOf returns the name under which a process is recorded.
func (n *node) awaitWorkloadOf(pid int) string {
	const samples = ` FROM gpuyard.process_samples WHERE process_id = $1`
	testkit.AwaitValue(n, true, n.database, `SELECT count(*) > 0`+samples, pid)
	return testkit.Value[string](n, n.database, `SELECT max(workload)`+samples, pid)
}

// job is a trainer under `gpuyard run`.
type job struct {
	*node
	dir string // holds the trainer's files
}

// jobShape is where a trainer starts, and what it is granted and uses.
type jobShape struct {
	gpu     int
	gib     int
	percent int
}

// jobStart is a line of a trainer's file "starts".
type jobStart struct {
	pid  int
	gpu  string
	step int
}

func (s jobStart) running() bool { return syscall.Kill(s.pid, 0) == nil }

// startJob runs a trainer that uses half of the first GPU.
func (n *node) startJob(flags ...string) job {
	return n.startJobAs(jobShape{gpu: 0, gib: 4, percent: 50}, flags...)
}

// startJobAs runs a trainer, and waits until it has started.
func (n *node) startJobAs(shape jobShape, flags ...string) job {
	j := job{node: n, dir: n.TempDir()}
	j.touch("go")

	usedMiB := shape.gib<<10 - 100
	n.start(slices.Concat(
		[]string{"run", "--node", "n", "--memory", fmt.Sprint(shape.gib, "GiB"), "--gpu", fakenvml.UUID(shape.gpu)},
		[]string{"--probation", "1s", "--grace", "2m"},
		flags,
		[]string{"--", "sh", "-c", trainer, "trainer", j.dir, n.gpus.JobsPath, fmt.Sprint(usedMiB, "M"), strconv.Itoa(shape.percent)},
	)...)
	n.Cleanup(func() { j.touch("go") }) // A test may have removed it, and the trainer could then not stop.

	j.awaitStarts(1)
	return j
}

func (j job) touch(name string) {
	require.NoError(j, os.WriteFile(filepath.Join(j.dir, name), nil, 0o600))
}

func (j job) remove(name string) { require.NoError(j, os.Remove(filepath.Join(j.dir, name))) }

// awaitFile returns the text of one of the trainer's files, once it exists.
func (j job) awaitFile(name string) (text string) {
	testkit.Await(j, func() error {
		body, err := os.ReadFile(filepath.Join(j.dir, name))
		text = strings.TrimSpace(string(body))
		return err
	})
	return text
}

// readStarts returns the job's starts so far.
func (j job) readStarts() (starts []jobStart) {
	for line := range strings.Lines(j.awaitFile("starts")) {
		var s jobStart
		if _, err := fmt.Sscan(line, &s.pid, &s.gpu, &s.step); err == nil {
			starts = append(starts, s)
		}
	}
	return starts
}

func (j job) lastStart() jobStart {
	starts := j.readStarts()
	return starts[len(starts)-1]
}

// awaitStarts waits until the job has started exactly so many times.
func (j job) awaitStarts(times int) (starts []jobStart) {
	j.Helper()
	testkit.Await(j, func() error {
		if starts = j.readStarts(); len(starts) != times {
			return fmt.Errorf("the job has started as %v", starts)
		}
		return nil
	})
	return starts
}
