package job

import (
	"errors"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/gpuyard/gpuyard/libs/client"
)

// lookEvery is how often a stopping job is checked for processes that are left.
const lookEvery = 25 * time.Millisecond

// child is one start of the command.
type child struct {
	process *os.Process
	exited  chan struct{}
	status  int // set once exited is closed
}

func (j *job) start(lease *client.Lease) (*child, error) {
	args, env := prepare(j.Command, os.Environ(), j.id, lease.Grant())
	cmd := exec.Command(args[0], args[1:]...)
	if errors.Is(cmd.Err, exec.ErrDot) { // the user's PATH has the current folder, and their shell would run it
		cmd.Err = nil
	}
	cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = env, os.Stdin, os.Stdout, os.Stderr
	wait, err := j.family.start(cmd, false)
	if err != nil {
		return nil, err
	}
	c := &child{process: cmd.Process, exited: make(chan struct{})}
	go func() {
		wait()
		c.status = statusOf(cmd.ProcessState)
		close(c.exited)
	}()
	return c, nil
}

// statusOf gives the status that a shell would: 128 plus the number, for an end by signal.
func statusOf(state *os.ProcessState) int {
	if state == nil {
		return exitFailed
	}
	if status, ok := state.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return exitSignalled + int(status.Signal())
	}
	return state.ExitCode()
}

func (c *child) running() bool {
	select {
	case <-c.exited:
		return false
	default:
		return true
	}
}

// halt ends the command and all that it started: SIGTERM, the grace period, and then SIGKILL.
// It returns only when none is left, however long that takes.
func (j *job) halt() (killed bool) {
	j.signalAll(syscall.SIGTERM)
	deadline := time.Now().Add(j.Grace)
	look := time.NewTicker(lookEvery)
	defer look.Stop()
	// A process that forks and exits can slip past one look, so it takes two in a row that find nothing.
	for empty := 0; empty < 2; {
		select {
		case s := <-j.signals.caught:
			j.pass(s)
			continue
		case <-look.C:
		}
		if empty++; j.child.running() || len(j.family.living()) > 0 {
			empty = 0
		}
		if empty == 0 && time.Now().After(deadline) {
			if !killed {
				j.note("the job is still running %v after SIGTERM; killing it", j.Grace)
			}
			killed = true
			j.signalAll(syscall.SIGKILL)
		}
	}
	return killed
}

// signalAll reaches every process of the job. Signalling one that has just ended fails, harmlessly.
func (j *job) signalAll(s os.Signal) {
	others := j.family.living()
	_ = j.child.process.Signal(s)
	for _, pid := range others {
		if pid == j.child.process.Pid {
			continue
		}
		if p, err := os.FindProcess(pid); err == nil {
			_ = p.Signal(s)
			_ = p.Release()
		}
	}
}
