package job

import (
	"errors"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/gpuyard/gpuyard/libs/client"
)

const (
	// pollEvery is how often a stopping job is checked for processes that are left.
	pollEvery = 25 * time.Millisecond
	// emptyPollsNeeded is how many polls in a row must find no process. One that forks and exits can slip past one.
	emptyPollsNeeded = 2
)

// child is one start of the command.
type child struct {
	process *os.Process
	exited  chan struct{}
	// status is the exit status. It is set before exited is closed.
	status int
}

// start starts the command on the GPUs of a lease.
func (j *job) start(lease *client.Lease) (*child, error) {
	args, env := prepare(j.Command, os.Environ(), j.id, lease.Grant())
	cmd := exec.Command(args[0], args[1:]...)
	if errors.Is(cmd.Err, exec.ErrDot) {
		// The user's PATH has the current folder, and their shell would run the program from there.
		cmd.Err = nil
	}
	cmd.Env = env
	cmd.Stdin = os.Stdin
	cmd.Stdout = os.Stdout
	cmd.Stderr = os.Stderr

	wait, err := j.processes.start(cmd, roleCommand)
	if err != nil {
		return nil, err
	}

	started := &child{process: cmd.Process, exited: make(chan struct{})}
	go func() {
		wait()
		started.status = statusOf(cmd.ProcessState)
		close(started.exited)
	}()
	return started, nil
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

// terminate ends the command and all that it started: SIGTERM, the grace period, and then SIGKILL.
// It returns only when no process is left, however long that takes, and reports whether it sent SIGKILL.
func (j *job) terminate() (killed bool) {
	j.signalAll(syscall.SIGTERM)
	deadline := time.Now().Add(j.Grace)
	poll := time.NewTicker(pollEvery)
	defer poll.Stop()

	emptyPolls := 0
	for emptyPolls < emptyPollsNeeded {
		select {
		case sig := <-j.signals.caught:
			j.forward(sig)
			continue
		case <-poll.C:
		}

		if !j.child.running() && len(j.processes.running()) == 0 {
			emptyPolls++
			continue
		}
		emptyPolls = 0

		if time.Now().After(deadline) {
			if !killed {
				j.note("the job is still running %v after SIGTERM; killing it", j.Grace)
			}
			killed = true
			j.signalAll(syscall.SIGKILL)
		}
	}
	return killed
}

// signalAll sends a signal to every process of the job. Signalling one that has just ended fails, harmlessly.
func (j *job) signalAll(sig os.Signal) {
	pids := j.processes.running()
	_ = j.child.process.Signal(sig)

	for _, pid := range pids {
		if pid == j.child.process.Pid {
			continue
		}
		if process, err := os.FindProcess(pid); err == nil {
			_ = process.Signal(sig)
			_ = process.Release()
		}
	}
}
