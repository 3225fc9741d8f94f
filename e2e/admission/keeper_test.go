package admission

import (
	"errors"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gpuyard/gpuyard/internal/testkit"
	"github.com/gpuyard/gpuyard/internal/testkit/fakenvml"
	"github.com/gpuyard/gpuyard/libs/client/grants"
	"github.com/gpuyard/gpuyard/libs/events"
)

// card24 has room for one job of 20 GiB.
func card24() fakenvml.GPU { return fakenvml.GPU{MemoryTotal: 24 * gib} }

// awaitKeptBy waits until the first grant is kept by a process of this name.
func (s *site) awaitKeptBy(name string) *grants.Process {
	s.t.Helper()
	return s.awaitListing("a grant kept by "+name, func(l grants.Listing) bool {
		return len(l.Grants) > 0 && l.Grants[0].KeptBy != nil && l.Grants[0].KeptBy.Name == name
	}).Grants[0].KeptBy
}

// awaitLeaseLength waits until a new grant that nobody renews has expired. So would any older one have.
func (s *site) awaitLeaseLength() {
	witness, err := s.client.Reserve(s.t.Context(), grants.Request{RequestID: events.NewID(), Node: "n1", Bytes: 1 << 20})
	require.NoError(s.t, err)
	for s.awaitEvent(events.GrantExpired).GrantID != witness.GrantID {
	}
}

// requireKept checks that a shell with this PID keeps a grant of 20 GiB for longer than its lease.
func (s *site) requireKept(pid string) {
	s.t.Helper()
	s.awaitKeptBy("sh")
	s.awaitLeaseLength()

	assert.Contains(s.t, s.refusal("--memory 20G"), "holds 20 GiB for its process "+pid)
	assert.Contains(s.t, s.output("queue"), "kept by process "+pid+" (sh)")
}

func kill(t *testing.T, pid string, signal syscall.Signal) {
	number, err := strconv.Atoi(pid)
	require.NoError(t, err)
	require.NoError(t, syscall.Kill(number, signal))
}

// awaitOwnSession waits until a keeper, which has just started its command, has left that command's process group.
func awaitOwnSession(t *testing.T, pid string) {
	number, err := strconv.Atoi(pid)
	require.NoError(t, err)

	testkit.Await(t, func() error {
		if session, err := unix.Getsid(number); err != nil || session != number {
			return errors.Join(errors.New("the keeper has no session of its own"), err)
		}
		return nil
	})
}

// worker is a script that says its PID and holds, without the grant's variables or the streams of `run`.
const worker = `env -i DIR="$DIR" sh -c '` + preamble + `say $$; hold' </dev/null >/dev/null 2>&1`

func TestAJobThatOutlivesItsLauncherKeepsItsMemory(t *testing.T) {
	for name, launcher := range map[string]string{
		"in the background": worker + " & exit 3",
		"as a daemon":       "(setsid " + worker + " &); exit 3",
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, card24())
			s.startAdmission("--lease", "2s")

			// Output returns only when every holder of the pipes has closed them.
			cmd := s.command(runArgs("--memory 20G", launcher)...)
			cmd.WaitDelay = 0
			output, _ := cmd.CombinedOutput()
			assert.Equal(t, 3, cmd.ProcessState.ExitCode())
			assert.Contains(t, string(output), "keeps its grant")
			s.requireKept(s.awaitLog(1)[0])

			s.endJobs()
			assert.EqualValues(t, 3, *s.awaitEvent(events.GrantReleased).ExitCode)
			s.output(runArgs("--memory 20G --wait 0", "true")...)
		})
	}
}

// A shell's `run -- train > >(tee log)` makes tee a child of `run`.
func TestRunNamesAProcessOfTheJobAndNoOlderChildOfItsOwn(t *testing.T) {
	s := newSite(t, card24())
	s.startAdmission()

	cmd := s.command(runArgs("--memory 20G", worker+" &")...)
	cmd.Path = "/bin/sh"
	cmd.Args = append([]string{"sh", "-c", preamble + `(exec >/dev/null 2>&1; hold) & exec "$@"`, "sh"}, cmd.Args...)
	job := testkit.StartCommand(t, cmd)

	require.Zero(t, job.Wait())
	assert.Contains(t, job.Stderr(), "process "+s.awaitLog(1)[0]+" (")
	s.endJobs()
	s.awaitNoGrants()
}

func TestAJobKeepsItsMemoryWhenRunIsKilledWhileItLoads(t *testing.T) {
	s := newSite(t, card24())
	s.startAdmission("--lease", "2s")
	job := s.run("--memory 20G", "say $$; hold; exit 9")
	pid := s.awaitLog(1)[0]

	job.Kill()
	s.requireKept(pid)

	s.endJobs()
	assert.EqualValues(t, 9, *s.awaitEvent(events.GrantReleased).ExitCode)
}

func TestTheMemoryComesBackWhileRunIsStillSuspended(t *testing.T) {
	s := newSite(t, card24())
	s.startAdmission()
	job := s.run("--memory 20G", "say started; hold; exit 9")
	s.awaitLog(1)

	job.Signal(syscall.SIGSTOP)
	s.endJobs()
	assert.EqualValues(t, 9, *s.awaitEvent(events.GrantReleased).ExitCode)

	job.Signal(syscall.SIGCONT)
	assert.Equal(t, 9, job.Wait())
}

func TestAKeeperOutlastsNATSAndAdmission(t *testing.T) {
	s := newSite(t, card24())
	admission := s.startAdmission("--lease", "2s")
	require.Zero(t, s.run("--memory 20G", worker+" &").Wait())
	pid := s.awaitLog(1)[0]

	admission.Stop()
	s.nats.Stop()
	s.nats.Start()
	s.startAdmission("--lease", "2s")
	s.requireKept(pid)

	s.endJobs()
	s.awaitNoGrants()
}

func TestRunCarriesOnWhenItsKeeperIsKilled(t *testing.T) {
	s := newSite(t, card24())
	s.startAdmission("--lease", "2s")
	job := s.run("--memory 20G", "kill -KILL $PPID; hold; exit 9")
	job.AwaitText("keeper was killed")
	s.awaitLeaseLength()
	s.refusal("--memory 20G")

	s.endJobs()
	assert.Equal(t, 9, job.Wait())
	s.awaitNoGrants()
}

func TestWithNeitherRunNorKeeperAMeasuredProcessKeepsTheMemory(t *testing.T) {
	s := newSite(t, card24())
	s.startAdmission("--lease", "1s")
	job := s.run("--memory 20G", "use 1G; say $PPID; hold; say end")
	keeper := s.awaitLog(1)[0]
	s.awaitListing("the job's process", func(l grants.Listing) bool {
		return len(l.Grants) == 1 && l.Grants[0].PeakUsedBytes != nil
	})

	kill(t, keeper, syscall.SIGKILL)
	job.Signal(syscall.SIGKILL)
	s.awaitEvent(events.GrantLapsed)
	waiter := s.run("--memory 20G", "say second")
	waiter.AwaitText("place 1")

	s.endJobs()
	s.awaitEvent(events.GrantExpired)
	assert.Zero(t, waiter.Wait())
	assert.Equal(t, []string{keeper, "end", "second"}, s.awaitLog(3))
}

func TestAJobGetsItsExpiredGrantBack(t *testing.T) {
	for _, survivor := range []string{"run", "keeper"} {
		t.Run(survivor, func(t *testing.T) {
			s := newSite(t, card24())
			s.startAdmission("--lease", "1s")
			job := s.run("--memory 20G", "say $PPID; hold")
			pids := map[string]string{"run": strconv.Itoa(job.Cmd.Process.Pid), "keeper": s.awaitLog(1)[0]}
			awaitOwnSession(t, pids["keeper"])

			for name, pid := range pids {
				if name == survivor {
					kill(t, pid, syscall.SIGSTOP)
				} else {
					kill(t, pid, syscall.SIGKILL)
				}
			}
			expired := s.awaitEvent(events.GrantExpired)
			kill(t, pids[survivor], syscall.SIGCONT)
			assert.Equal(t, expired.GrantID, s.awaitEvent(events.GrantGranted).GrantID)

			s.endJobs()
			assert.Zero(t, *s.awaitEvent(events.GrantReleased).ExitCode)
		})
	}
}

func TestTheCommandInheritsFilesAndBytesAsTheyAre(t *testing.T) {
	s := newSite(t, card24())
	s.startAdmission()
	reader, writer, err := os.Pipe()
	require.NoError(t, err)
	defer reader.Close()
	_, err = writer.WriteString("on 3\n")
	require.NoError(t, err)
	require.NoError(t, writer.Close())

	const latin1 = "caf\xe9"
	cmd := s.command(append(runArgs("--memory 1G", `cat <&3; echo "$0 $WORD"`), latin1)...)
	cmd.Env = append(cmd.Env, "WORD="+latin1)
	cmd.ExtraFiles = []*os.File{reader}
	job := testkit.StartCommand(t, cmd)

	require.Zero(t, job.Wait(), job.Stderr())
	assert.Equal(t, "on 3\n"+latin1+" "+latin1+"\n", job.Stdout())
}

func TestASignalToTheCommandsParentReachesTheCommand(t *testing.T) {
	s := newSite(t, card24())
	s.startAdmission()

	job := s.run("--memory 1G", `trap 'say USR1; kill -TERM $PPID' USR1; trap 'exit 7' TERM; kill -USR1 $PPID; hold`)
	assert.Equal(t, 7, job.Wait())
	assert.Equal(t, []string{"USR1"}, s.awaitLog(1))
}

func TestANoteThatNobodyReadsLeavesTheStatusAlone(t *testing.T) {
	s := newSite(t, card24())
	s.startAdmission()
	reader, writer, err := os.Pipe()
	require.NoError(t, err)

	cmd := s.command(runArgs("--memory 1G", "say started; await go; "+worker+" & exit 3")...)
	cmd.Stderr = writer
	require.NoError(t, cmd.Start())
	s.awaitLog(1)
	require.NoError(t, errors.Join(reader.Close(), writer.Close()))

	s.touch("go")
	assert.EqualError(t, cmd.Wait(), "exit status 3")
	s.endJobs()
	s.awaitNoGrants()
}

func TestAJobThatDetachesTheNextDoesNotWaitForIt(t *testing.T) {
	s := newSite(t, card24())
	s.startAdmission()

	next := strings.TrimSpace(s.output(runArgs("--memory 20G", testkit.Binary(t)+" run --memory 20G --detach echo next")...))
	assert.Contains(t, s.output("logs", "--follow", next), "\nnext\n")
}
