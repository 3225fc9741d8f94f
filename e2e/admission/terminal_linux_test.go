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

func openTerminal(t *testing.T) (keyboard, terminal *os.File) {
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	testkit.Need(t, "a pseudo-terminal", err)
	require.NoError(t, unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(keyboard.Fd()), unix.TIOCGPTN)
	require.NoError(t, err)
	terminal, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	require.NoError(t, err)
	t.Cleanup(func() { terminal.Close(); keyboard.Close() })
	return keyboard, terminal
}

func TestCtrlCAndKillEachReachTheJobOnce(t *testing.T) {
	s := newSite(t, elevenFree())
	s.admission()
	keyboard, terminal := openTerminal(t)
	cmd := s.command(runArgs("--memory 1G", `trap 'say int' INT; trap 'say usr1' USR1; [ -t 0 ] && read -r line; say "$line"; hold`)...)
	cmd.Stdin, cmd.SysProcAttr.Setpgid, cmd.SysProcAttr.Setsid, cmd.SysProcAttr.Setctty = terminal, false, true, true
	job := testkit.StartCommand(t, cmd)
	for i, act := range []func(){
		func() { fmt.Fprint(keyboard, "typed\n") },
		func() { fmt.Fprint(keyboard, "\x03") },
		func() { job.Signal(syscall.SIGUSR1) }, // it is passed on after the Ctrl-C would have been
		func() { job.Signal(syscall.SIGINT) },
	} {
		act()
		s.log(i + 1)
	}
	s.end()
	assert.Zero(t, job.Wait())
	assert.Equal(t, []string{"typed", "int", "usr1", "int"}, s.log(4))
}
