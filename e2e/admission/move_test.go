package admission

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/testkit"
	"github.com/gpuyard/gpuyard/internal/testkit/fakenvml"
	"github.com/gpuyard/gpuyard/libs/client/grants"
	"github.com/gpuyard/gpuyard/libs/events"
)

// alone begins a job that takes a lock, which all its processes inherit, and says so if another copy has it.
const alone = `exec 9>"$DIR/lock"; flock -n 9 || say "second copy"; use 2G; `

// evict starts a job on GPU 0, and drains that GPU under a planner that executes.
func evict(t *testing.T, flags, script string) (*site, *testkit.Process, func(step string) *events.Migration) {
	s := newSite(t, fakenvml.GPU{UUID: "GPU-a"}, fakenvml.GPU{UUID: "GPU-b"})
	s.admission("--lease", "2s")
	s.start("trends", "--window", "300ms")
	s.start("planner", "--execute")
	migrations := testkit.Events[*events.Migration](t, s.nats.Bus(), events.TypeMigration)
	job := s.run("--memory 4G --gpu 0 --movable "+flags, alone+script)
	s.log(1)
	s.output("drain", "n1/0")
	return s, job, func(step string) *events.Migration {
		for {
			if m := testkit.Receive(t, migrations); string(m.Step) == step {
				return m
			}
		}
	}
}

func (s *site) awaitOnlyGrantOn(gpuID string) grants.Grant {
	return s.await("one grant on "+gpuID, func(l grants.Listing) bool { return len(l.Grants) == 1 && l.Grants[0].GPUIDs()[0] == gpuID }).Grants[0]
}

func TestAMovedJobCheckpointsAndKeepsItsName(t *testing.T) {
	s, job, step := evict(t, "--probation 300ms", `trap 'sleep 0.2; say saved; exit 143' TERM; say "{gpus} $GPUYARD_JOB_ID"; hold`)
	step("done")
	g := s.awaitOnlyGrantOn("n1/GPU-b")
	assert.True(t, g.Movable && g.Adopted)
	id := g.Workload[strings.LastIndex(g.Workload, "/")+1:]
	assert.Equal(t, []string{"GPU-a " + id, "saved", "GPU-b " + id}, s.log(3))
	s.end()
	assert.Zero(t, job.Wait())
	s.awaitNoGrants()
}

func TestWorkersThatIgnoreSIGTERMAreKilledBeforeTheRestart(t *testing.T) {
	s, job, step := evict(t, "--probation 300ms --grace 300ms",
		`(setsid sh -c 'trap "" TERM; echo "{gpus}" >>"$DIR/log"; while [ -d "$DIR" ] && [ ! -e "$DIR/end" ]; do sleep 0.05; done' &); hold`)
	step("done")
	assert.Equal(t, []string{"GPU-a", "GPU-b"}, s.log(2))
	assert.Contains(t, job.Stderr(), "killing it")
	s.end()
	assert.Zero(t, job.Wait())
}

func TestAJobThatFailsOnTheTargetGoesBack(t *testing.T) {
	s, job, step := evict(t, "--probation 1m", `say {gpus}; [ {gpus} = GPU-a ] || exit 3; hold`)
	first := s.event(events.GrantGranted)
	step("failed")
	assert.Equal(t, first.GrantID, s.awaitOnlyGrantOn("n1/GPU-a").GrantID)
	assert.Equal(t, []string{"GPU-a", "GPU-b", "GPU-a"}, s.log(3)[:3])
	s.end()
	assert.Zero(t, job.Wait())
}

func TestAJobToldToEndInMidMoveIsNotStartedAgain(t *testing.T) {
	s, job, step := evict(t, "--grace 1m", `trap 'trap "exit 5" TERM; say saving' TERM; say {gpus}; hold`)
	s.log(2)
	assert.Equal(t, 5, job.Stop())
	step("failed")
	s.awaitNoGrants()
	assert.Equal(t, []string{"GPU-a", "saving"}, s.log(2))
}

// A container's processes are not run's descendants. Here one that the test starts stands in for them.
func TestAMoveWaitsForProcessesOutsideTheJobsTree(t *testing.T) {
	s, job, step := evict(t, "--probation 300ms --grace 1m",
		`trap 'say stopping; until [ -e "$DIR/outside" ]; do sleep 0.05; done; exit' TERM; say {gpus} {grant}; hold`)
	grantID := strings.Fields(s.log(2)[0])[1]
	cmd := exec.Command("sh", "-c", preamble+"use 3G; hold")
	cmd.Env = append(s.command().Env, "CUDA_VISIBLE_DEVICES=GPU-a", "GPUYARD_GRANT_ID="+grantID)
	outside := testkit.StartCommand(t, cmd)
	s.event(events.GrantExceeded)
	require.NoError(t, os.WriteFile(filepath.Join(s.dir, "outside"), nil, 0o600))
	job.AwaitText("waiting for a measurement")
	since, measurements := time.Now(), testkit.Events[*events.Measurement](t, s.nats.Bus(), events.TypeMeasurement)
	for testkit.Receive(t, measurements).Time().Before(since.Add(500 * time.Millisecond)) {
	}
	require.Len(t, s.log(2), 2, "nothing has started on the target")
	outside.Kill()
	step("done")
	assert.Contains(t, s.log(3)[2], "GPU-b")
	s.end()
	assert.Zero(t, job.Wait())
}
