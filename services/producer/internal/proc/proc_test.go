//go:build linux

package proc

import (
	"net"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const live = FS("/proc")

func TestAWatchSeesAnExecAndAnExit(t *testing.T) {
	// The shell prints a line when it is ready, and becomes sleep when its input is closed.
	cmd := exec.Command("sh", "-c", "echo; read line; exec sleep 600")
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "WANTED=a\x01b", "SECRET=s"}
	input, err := cmd.StdinPipe()
	require.NoError(t, err)
	output, err := cmd.StdoutPipe()
	require.NoError(t, err)

	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Process.Kill() })
	_, err = output.Read(make([]byte, 1))
	require.NoError(t, err)

	shell, _ := live.Stat(cmd.Process.Pid)
	assert.Equal(t, Stat{PID: cmd.Process.Pid, Parent: os.Getpid(), Command: "sh", Start: shell.Start}, shell)
	assert.Equal(t, map[string]string{"WANTED": "a?b"}, live.Environment(shell.PID, "WANTED", "ABSENT"))
	assert.Nil(t, live.Watch(Stat{PID: shell.PID, Start: shell.Start - 1}), "an earlier holder of the PID")

	first := live.Watch(shell)
	defer first.Close()
	require.True(t, first.Unchanged())

	require.NoError(t, input.Close())
	require.Eventually(t, func() bool { return !first.Unchanged() }, time.Minute, 5*time.Millisecond)

	sleep, _ := live.Stat(shell.PID)
	second := live.Watch(sleep)
	defer second.Close()
	require.True(t, second.Unchanged())

	_ = cmd.Process.Kill()
	_ = cmd.Wait()
	assert.False(t, second.Unchanged())
}

func TestListenersAreTheKernels(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()

	// The kernel can skip a line while other sockets come and go.
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		all := live.Listeners(os.Getpid())
		var own []string
		live.Links(os.Getpid(), func(_, target string) {
			if address, listens := all[target]; listens {
				own = append(own, address.String())
			}
		})
		assert.Equal(t, []string{listener.Addr().String()}, own)
	}, time.Minute, 10*time.Millisecond)
}
