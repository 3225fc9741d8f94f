package admission

import (
	"fmt"
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gpuyard/gpuyard/internal/testkit"
)

// openTerminal opens a pseudo-terminal. What is written to keyboard arrives at terminal as if it were typed.
func openTerminal(t *testing.T) (keyboard, terminal *os.File) {
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	testkit.Need(t, "a pseudo-terminal", err)

	// Unlock the other end, and ask for its number.
	require.NoError(t, unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(keyboard.Fd()), unix.TIOCGPTN)
	require.NoError(t, err)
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
