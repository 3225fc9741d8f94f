package admission

import (
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/testkit"
	"github.com/gpuyard/gpuyard/internal/testkit/fakenvml"
	"github.com/gpuyard/gpuyard/libs/client/grants"
	"github.com/gpuyard/gpuyard/libs/events"
)

// onlyCopy begins a job. It takes a lock, which all the job's processes inherit, and says so if another copy has it.
const onlyCopy = `exec 9>"$DIR/lock"; flock -n 9 || say "second copy"; use 2G; `

// eviction is a site with a movable job whose GPU has been drained.
type eviction struct {
	*site
	job        *testkit.Process
	migrations <-chan *events.Migration
}

// evict starts a job on the first of two GPUs, and drains that GPU under a planner that executes.
func evict(t *testing.T, flags, script string, plannerFlags ...string) eviction {
	s := newSite(t, fakenvml.GPU{UUID: "GPU-a"}, fakenvml.GPU{UUID: "GPU-b"})
	s.startAdmission("--lease", "2s")
	s.start("trends", "--window", "300ms")
	s.start(append([]string{"planner", "--execute"}, plannerFlags...)...)
	migrations := testkit.Events[*events.Migration](t, s.nats.Bus(), events.TypeMigration)

	job := s.run("--memory 4G --gpu 0 --movable "+flags, onlyCopy+script)
	s.awaitLog(1)
	s.output("drain", "n1/0")
	return eviction{site: s, job: job, migrations: migrations}
}

// awaitStep waits for the move to reach a step.
func (e eviction) awaitStep(step events.MigrationStep) {
	e.t.Helper()
	for {
		if testkit.Receive(e.t, e.migrations).Step == step {
			return
		}
	}
}

func (s *site) awaitOnlyGrantOn(gpuID string) grants.Grant {
	listing := s.awaitListing("one grant on "+gpuID, func(l grants.Listing) bool {
		return len(l.Grants) == 1 && l.Grants[0].GPUIDs()[0] == gpuID
	})
	return listing.Grants[0]
}

// awaitMeasurements waits until the producer has taken so many further measurements.
func (s *site) awaitMeasurements(count int) {
	since := time.Now()
	measurements := testkit.Events[*events.Measurement](s.t, s.nats.Bus(), events.TypeMeasurement)
	for count > 0 {
		if testkit.Receive(s.t, measurements).Time().After(since) {
			count--
		}
	}
}

func TestAMovedJobCheckpointsAndKeepsItsName(t *testing.T) {
	e := evict(t, "--probation 300ms", `trap 'sleep 0.2; say saved; exit 143' TERM; say "{gpus} $GPUYARD_JOB_ID"; hold`)
	e.awaitStep(events.StepDone)

	grant := e.awaitOnlyGrantOn("n1/GPU-b")
	assert.True(t, grant.Movable && grant.Adopted)
	jobID := grant.Workload[strings.LastIndex(grant.Workload, "/")+1:]
	assert.Equal(t, []string{"GPU-a " + jobID, "saved", "GPU-b " + jobID}, e.awaitLog(3))

	e.endJobs()
	assert.Zero(t, e.job.Wait())
	e.awaitNoGrants()
}

func TestWorkersThatIgnoreSIGTERMAreKilledBeforeTheRestart(t *testing.T) {
	const worker = `trap "" TERM; echo "{gpus}" >>"$DIR/log"; while [ -d "$DIR" ] && [ ! -e "$DIR/end" ]; do sleep 0.05; done`
	e := evict(t, "--probation 300ms --grace 300ms", `(setsid sh -c '`+worker+`' &); hold`)
	e.awaitStep(events.StepDone)

	assert.Equal(t, []string{"GPU-a", "GPU-b"}, e.awaitLog(2))
	assert.Contains(t, e.job.Stderr(), "killing it")

	e.endJobs()
	assert.Zero(t, e.job.Wait())
}

func TestAJobThatFailsOnTheTargetGoesBack(t *testing.T) {
	e := evict(t, "--probation 1m", `say {gpus}; [ {gpus} = GPU-a ] || exit 3; hold`)
	first := e.awaitEvent(events.GrantGranted)
	e.awaitStep(events.StepFailed)

	assert.Equal(t, first.GrantID, e.awaitOnlyGrantOn("n1/GPU-a").GrantID)
	assert.Equal(t, []string{"GPU-a", "GPU-b", "GPU-a"}, e.awaitLog(3)[:3])

	e.endJobs()
	assert.Zero(t, e.job.Wait())
}

func TestAJobToldToEndInMidMoveIsNotStartedAgain(t *testing.T) {
	e := evict(t, "--grace 1m", `trap 'trap "exit 5" TERM; say saving' TERM; say {gpus}; hold`)
	e.awaitLog(2)
	assert.Equal(t, 5, e.job.Stop())

	e.awaitStep(events.StepFailed)
	e.awaitNoGrants()
	assert.Equal(t, []string{"GPU-a", "saving"}, e.awaitLog(2))
}

// A container's processes are not run's descendants. Here one that the test starts stands in for them.
func TestAMoveWaitsForProcessesOutsideTheJobsTree(t *testing.T) {
	e := evict(t, "--probation 300ms --grace 1m",
		`trap 'say stopping; await outside; exit' TERM; say {gpus} {grant}; hold`)
	grantID := strings.Fields(e.awaitLog(2)[0])[1]

	// The outside process takes the job over its grant, so that event shows that it has been measured.
	cmd := exec.Command("sh", "-c", preamble+"use 3G; hold")
	cmd.Env = append(e.command().Env, "CUDA_VISIBLE_DEVICES=GPU-a", "GPUYARD_GRANT_ID="+grantID)
	outside := testkit.StartCommand(t, cmd)
	e.awaitEvent(events.GrantExceeded)

	// The job's own processes end. run decides on each measurement, and all of these still show the outside one.
	e.touch("outside")
	e.job.AwaitText("waiting for a measurement")
	e.awaitMeasurements(5)
	require.Len(t, e.awaitLog(2), 2, "nothing has started on the target")

	outside.Kill()
	e.awaitStep(events.StepDone)
	assert.Contains(t, e.awaitLog(3)[2], "GPU-b")

	e.endJobs()
	assert.Zero(t, e.job.Wait())
}

func TestAMovedJobKeepsItsFirstIDItsNameAndItsKeeper(t *testing.T) {
	e := evict(t, "--probation 300ms --name train", `say {grant}; hold`)
	e.awaitStep(events.StepDone)
	assert.Equal(t, "train", e.awaitOnlyGrantOn("n1/GPU-b").Name)

	e.job.Kill()
	e.awaitKeptBy("sh")

	e.output("queue", "cancel", e.awaitLog(2)[0])
	e.awaitNoGrants()
}

func TestAJobCancelledInMidMoveIsNotStartedAgain(t *testing.T) {
	e := evict(t, "--grace 1m --name train", `trap 'trap "exit 5" TERM; say saving' TERM; say {gpus}; hold`)
	e.awaitLog(2)
	e.output("queue", "cancel", "train")
	assert.Equal(t, 5, e.job.Wait())

	e.awaitStep(events.StepFailed)
	e.awaitNoGrants()
	assert.Equal(t, []string{"GPU-a", "saving"}, e.awaitLog(2))
}

func TestAJobIsCancelledByAGrantThatItHasMovedOnFrom(t *testing.T) {
	e := evict(t, "--probation 300ms", `say {grant}; hold`, "--migration-cooldown-secs", "0")
	e.awaitStep(events.StepDone)
	middle := e.awaitLog(2)[1]

	e.output("undrain", "n1/0")
	e.output("drain", "n1/1")
	e.awaitStep(events.StepDone)
	e.awaitOnlyGrantOn("n1/GPU-a")

	e.output("queue", "cancel", middle)
	assert.Equal(t, 128+int(syscall.SIGTERM), e.job.Wait())
	e.awaitNoGrants()
}

func TestAJobCancelledAfterItsCheckpointHasNotSucceeded(t *testing.T) {
	e := evict(t, "--grace 1m --name train", `trap 'say saving; await saved; exit 0' TERM; say {grant}; hold`)

	// A process outside the job's tree holds the move up, between the command's two starts.
	cmd := exec.Command("sh", "-c", preamble+"use 3G; hold")
	cmd.Env = append(e.command().Env, "CUDA_VISIBLE_DEVICES=GPU-a", "GPUYARD_GRANT_ID="+e.awaitLog(2)[0])
	testkit.StartCommand(t, cmd)
	e.awaitEvent(events.GrantExceeded)
	e.touch("saved")
	e.job.AwaitText("waiting for a measurement")

	e.output("queue", "cancel", "train")
	assert.Equal(t, 128+int(syscall.SIGTERM), e.job.Wait())
}
