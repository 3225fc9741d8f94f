package admission

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gpuyard/gpuyard/internal/testkit"
	"github.com/gpuyard/gpuyard/libs/client/grants"
)

// openTerminal opens a pseudo-terminal. What is written to keyboard arrives at terminal as if it were typed.
func openTerminal(t *testing.T) (keyboard, terminal *os.File) {
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	testkit.Need(t, "a pseudo-terminal", err)

	// Unlock the other end, and ask for its number. Fd would make reads block, and a Close would then wait for them.
	var number int
	raw, err := keyboard.SyscallConn()
	require.NoError(t, err)
	require.NoError(t, raw.Control(func(fd uintptr) {
		require.NoError(t, unix.IoctlSetPointerInt(int(fd), unix.TIOCSPTLCK, 0))
		number, err = unix.IoctlGetInt(int(fd), unix.TIOCGPTN)
		require.NoError(t, err)
	}))
	terminal, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	require.NoError(t, err)

	t.Cleanup(func() {
		terminal.Close()
		keyboard.Close()
	})
	return keyboard, terminal
}

func TestCtrlCAndKillEachReachTheJobOnce(t *testing.T) {
	s := newSite(t, elevenFree())
	s.startAdmission()
	keyboard, terminal := openTerminal(t)

	// run leads a session of its own, with the terminal as its controlling one.
	const script = `trap 'say int' INT; trap 'say usr1' USR1; [ -t 0 ] && read -r line; say "$line"; hold`
	cmd := s.command(runArgs("--memory 1G", script)...)
	cmd.Stdin = terminal
	cmd.SysProcAttr.Setpgid = false
	cmd.SysProcAttr.Setsid = true
	cmd.SysProcAttr.Setctty = true
	job := testkit.StartCommand(t, cmd)

	for i, act := range []func(){
		func() { fmt.Fprint(keyboard, "typed\n") },
		func() { fmt.Fprint(keyboard, "\x03") }, // Ctrl-C
		func() { job.Signal(syscall.SIGUSR1) },  // A second copy of the Ctrl-C would reach the job before this.
		func() { job.Signal(syscall.SIGINT) },
	} {
		act()
		s.awaitLog(i + 1)
	}

	s.endJobs()
	assert.Zero(t, job.Wait())
	assert.Equal(t, []string{"typed", "int", "usr1", "int"}, s.awaitLog(4))
}

// openShell starts an interactive shell on a terminal. In it, "job FLAGS" runs a script under `gpuyard run`.
func (s *site) openShell(script string) (keyboard *os.File, shell *exec.Cmd) {
	keyboard, terminal := openTerminal(s.t)
	file := filepath.Join(s.dir, "job.sh")
	require.NoError(s.t, os.WriteFile(file, []byte(preamble+script), 0o600))

	gpuyard := s.command()
	shell = exec.CommandContext(s.t.Context(), "bash", "--norc", "+o", "history", "-i")
	shell.Env = append(gpuyard.Env, "PROGRAM="+gpuyard.Path, "SCRIPT="+file)
	shell.Stdin = terminal
	shell.Stdout = terminal
	shell.Stderr = terminal
	shell.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	require.NoError(s.t, shell.Start())

	go func() { _, _ = io.Copy(io.Discard, keyboard) }()
	fmt.Fprintln(keyboard, `job() { "$PROGRAM" run "$@" -- sh "$SCRIPT"; }`)
	return keyboard, shell
}

func TestASuspendedJobKeepsItsMemoryAndCanBeCancelled(t *testing.T) {
	s := newSite(t, card24())
	s.startAdmission("--lease", "2s")
	keyboard, _ := s.openShell(`say $$ $PPID; read -r line; say "$line"; read -r line`)
	fmt.Fprintln(keyboard, "job --memory 20G --name train")
	pid, keeper, _ := strings.Cut(s.awaitLog(1)[0], " ")
	awaitOwnSession(t, keeper)

	fmt.Fprint(keyboard, "\x1a") // Ctrl-Z
	s.requireKept(pid)

	fmt.Fprintln(keyboard, "fg")
	s.awaitListing("no keeping process", func(l grants.Listing) bool {
		return len(l.Grants) == 1 && l.Grants[0].KeptBy == nil
	})
	fmt.Fprintln(keyboard, "typed")
	assert.Equal(t, "typed", s.awaitLog(2)[1], "the job still reads the terminal")

	fmt.Fprint(keyboard, "\x1a")
	s.awaitKeptBy("sh")
	s.output("queue", "cancel", "train")
	s.awaitNoGrants()
}

func TestDetachedJobsOutliveTheTerminal(t *testing.T) {
	s := newSite(t, card24())
	s.startAdmission()
	keyboard, shell := s.openShell(`say $GPUYARD_JOB_ID; hold; echo "$WORD in $PWD"`)

	// The first runs and the second waits, while a third job stays on the terminal.
	fmt.Fprintln(keyboard, `cd "$DIR"; for WORD in first second; do export WORD; job --memory 20G --detach --name $WORD; done; job --memory 20G`)
	s.awaitListing("two waiters", func(l grants.Listing) bool { return len(l.Waiters) == 2 })

	require.NoError(t, keyboard.Close())
	require.Error(t, shell.Wait(), "the hang-up ends the shell")
	listing := s.awaitListing("one waiter", func(l grants.Listing) bool { return len(l.Waiters) == 1 })
	assert.Equal(t, "second", listing.Waiters[0].Name)

	s.endJobs()
	for _, word := range strings.Fields("first second") {
		assert.Contains(t, s.output("logs", "--follow", word), word+" in "+s.dir+"\ngpuyard: ended with status 0\n")
	}
	s.awaitNoGrants()
}
