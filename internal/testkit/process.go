package testkit

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/stack"
)

var binary struct {
	sync.Mutex
	path string
}

// Binary returns the path of gpuyard: the one that GPUYARD_TEST_BINARY names, or else one built for this package's tests.
func Binary(t testing.TB) string {
	binary.Lock()
	defer binary.Unlock()
	if built := os.Getenv("GPUYARD_TEST_BINARY"); built != "" {
		return built
	}
	if binary.path == "" {
		path := filepath.Join(sharedDir(t), "gpuyard")
		output, err := exec.Command("go", "build", "-ldflags=-s -w", "-o", path, "github.com/gpuyard/gpuyard/cmd/gpuyard").CombinedOutput()
		require.NoError(t, err, "%s", output)
		binary.path = path
	}
	return binary.path
}

// Command prepares gpuyard so that it sees none of this machine's settings or data. Arguments of the form
// GPUYARD_X=value that come first are variables.
func Command(t testing.TB, args ...string) *exec.Cmd {
	env := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "GPUYARD_") })
	home := t.TempDir()
	env = append(env, "XDG_DATA_HOME="+home, "XDG_STATE_HOME="+home, "GPUYARD_ENV_FILE=none", "GPUYARD_METRICS_LISTEN=127.0.0.1:0",
		"GPUYARD_DOCKER_SOCKET=none", "GPUYARD_KUBELET_SOCKET=none", "GPUYARD_KERNEL_LOG=none", "GPUYARD_POSTGRES_BIN="+os.Getenv("GPUYARD_POSTGRES_BIN"))
	for len(args) > 0 && strings.HasPrefix(args[0], "GPUYARD_") {
		env, args = append(env, args[0]), args[1:]
	}
	cmd := exec.Command(Binary(t), args...)
	cmd.Env, cmd.WaitDelay, cmd.SysProcAttr = env, time.Second, &syscall.SysProcAttr{Setpgid: true}
	stack.DieWithParent(cmd.SysProcAttr, syscall.SIGKILL)
	return cmd
}

// Process is a running gpuyard. The end of the test stops it, and shows its log if the test failed.
type Process struct {
	Cmd *exec.Cmd

	t              testing.TB
	stdout, stderr lockedBuffer
	exited         chan struct{}
}

// Start starts Command(t, args...).
func Start(t testing.TB, args ...string) *Process { return StartCommand(t, Command(t, args...)) }

// StartCommand starts a command that the caller has adjusted.
func StartCommand(t testing.TB, cmd *exec.Cmd) *Process {
	p := &Process{Cmd: cmd, t: t, exited: make(chan struct{})}
	cmd.Stdout, cmd.Stderr = &p.stdout, &p.stderr
	require.NoError(t, cmd.Start())
	go func() {
		defer close(p.exited)
		_ = cmd.Wait() // ProcessState has the result
	}()
	t.Cleanup(func() {
		p.Signal(syscall.SIGTERM)
		select {
		case <-p.exited:
		case <-time.After(15 * time.Second):
			p.Kill()
		}
		if log := p.Stderr(); t.Failed() {
			t.Logf("%v logged:\n%s", cmd.Args[1:], log[max(0, len(log)-6000):])
		}
	})
	return p
}

// Run runs Command(t, args...) to its end.
func Run(t testing.TB, args ...string) (stdout, stderr string, exitCode int) {
	p := Start(t, args...)
	exitCode = p.Wait()
	return p.Stdout(), p.Stderr(), exitCode
}

// Output runs Command(t, args...), requires success, and returns what it printed.
func Output(t testing.TB, args ...string) string {
	t.Helper()
	stdout, stderr, exitCode := Run(t, args...)
	require.Zero(t, exitCode, stderr)
	return stdout
}

// Stdout is what the process has printed so far.
func (p *Process) Stdout() string { return p.stdout.String() }

// Stderr is what the process has logged so far.
func (p *Process) Stderr() string { return p.stderr.String() }

// AwaitText waits until the process has printed or logged the text.
func (p *Process) AwaitText(text string) {
	p.t.Helper()
	Await(p.t, func() error {
		ended := p.Ended()
		if strings.Contains(p.Stdout()+p.Stderr(), text) {
			return nil
		}
		require.False(p.t, ended, "the process ended without %q", text)
		return fmt.Errorf("no %q yet", text)
	})
}

// Ended reports whether the process has exited.
func (p *Process) Ended() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// Signal signals the process, unless it has ended.
func (p *Process) Signal(signal syscall.Signal) {
	if err := p.Cmd.Process.Signal(signal); !errors.Is(err, os.ErrProcessDone) {
		require.NoError(p.t, err)
	}
}

// Wait returns the exit code, or -1 after a signal.
func (p *Process) Wait() int {
	p.t.Helper()
	Receive(p.t, p.exited)
	return p.Cmd.ProcessState.ExitCode()
}

// Stop sends SIGTERM, and returns the exit code.
func (p *Process) Stop() int {
	p.Signal(syscall.SIGTERM)
	return p.Wait()
}

// Kill is kill -9.
func (p *Process) Kill() {
	p.Signal(syscall.SIGKILL)
	p.Wait()
}

type lockedBuffer struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.String()
}
