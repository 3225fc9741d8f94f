package job

import (
	"io"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"
)

const (
	// sentinelDelay is how long the sentinel is given to end, after a signal that may have reached it too.
	sentinelDelay = 200 * time.Millisecond
	// signalBuffer is how many caught signals can wait to be handled. Further ones are dropped.
	signalBuffer = 16
)

// signalCatcher catches the signals that are forwarded to the job.
//
// A terminal sends Ctrl-C to the whole process group, so the job has it already, and many programs take a
// second one to mean "quit without saving". The same signal from kill reaches only this process. Go does
// not say who sent a signal, so under a terminal an idle shell, the sentinel, runs in the group to tell the two
// apart: it ends if the signal reached it too.
type signalCatcher struct {
	caught    chan os.Signal
	processes *processTree

	// sentinelEnded is closed when the sentinel ends. It is nil if there is no sentinel.
	sentinelEnded chan struct{}
	// sentinelInput is the sentinel's standard input. Closing it ends the sentinel.
	sentinelInput io.Closer
}

func catchSignals(processes *processTree) *signalCatcher {
	c := &signalCatcher{caught: make(chan os.Signal, signalBuffer), processes: processes}
	notifyOfForwarded(c.caught)

	if terminal, err := os.Open("/dev/tty"); err == nil {
		_ = terminal.Close()
		c.startSentinel()
	}
	return c
}

// notifyOfForwarded catches the forwarded signals. One that is ignored, as under nohup, is left alone so that it stays
// ignored in the job.
func notifyOfForwarded(caught chan<- os.Signal) {
	for _, sig := range forwardedSignals {
		if !signal.Ignored(sig) {
			signal.Notify(caught, sig)
		}
	}
}

// startSentinel starts a new sentinel. If that fails there is none, and every signal is forwarded.
func (c *signalCatcher) startSentinel() {
	c.sentinelEnded = nil

	cmd := exec.Command("/bin/sh", "-c", `trap exit INT QUIT; read -r _`, "gpuyard-run")
	cmd.Env = []string{}
	input, err := cmd.StdinPipe()
	if err != nil {
		return
	}
	wait, err := c.processes.start(cmd, roleHelper)
	if err != nil {
		return
	}

	ended := make(chan struct{})
	c.sentinelEnded = ended
	c.sentinelInput = input
	go func() {
		wait()
		close(ended)
	}()
}

// reachedGroup reports whether a signal just caught was sent to the whole process group.
func (c *signalCatcher) reachedGroup() bool {
	if c.sentinelEnded == nil {
		return false
	}

	select {
	case <-c.sentinelEnded:
		c.startSentinel()
		return true
	case <-time.After(sentinelDelay):
		return false
	}
}

// close ends the sentinel.
func (c *signalCatcher) close() {
	if c.sentinelEnded != nil {
		_ = c.sentinelInput.Close()
	}
}

// forward sends a signal on to the command, unless it has had it already.
func (j *job) forward(sig os.Signal) {
	if asksToStop(sig) {
		j.stopping = true
	}
	if sig != (keeperStopping{}) && !j.signals.reachedGroup() {
		_ = j.child.process.Signal(sig) // The command may have just ended.
	}
}

// waitUnlessStopped waits for done while no command runs, and returns nil. If a signal asks the job to stop first,
// it returns that signal.
func (j *job) waitUnlessStopped(done <-chan struct{}) os.Signal {
	for {
		select {
		case <-done:
			return nil

		case sig := <-j.signals.caught:
			if asksToStop(sig) {
				j.stopping = true
				return sig
			}
		}
	}
}

// keeperStopping is caught like a signal when the keeper has begun to end the job, which it sees to by itself.
type keeperStopping struct{}

func (keeperStopping) Signal()        {}
func (keeperStopping) String() string { return "stopped by its keeper" }

func asksToStop(sig os.Signal) bool {
	switch sig {
	case syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT, syscall.SIGHUP, keeperStopping{}:
		return true
	}
	return false
}

func signalNumber(sig os.Signal) int {
	number, _ := sig.(syscall.Signal)
	return int(number)
}
