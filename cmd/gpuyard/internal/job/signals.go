package job

import (
	"io"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"
)

// witnessDelay is how long a witness gets to show that it had a signal too.
const witnessDelay = 200 * time.Millisecond

// signals catches what is passed on to the job.
//
// A terminal sends Ctrl-C to the whole process group, so the job has it already, and many programs take a
// second one to mean "quit without saving". The same signal from kill reaches only this process. Go does
// not say who sent a signal, so under a terminal an idle shell in the group tells the two apart: it is
// the witness, and ends when it gets the signal too.
type signals struct {
	caught  chan os.Signal
	family  *family
	witness chan struct{} // closed when the witness ends; nil if there is none
	dismiss io.Closer
}

func catchSignals(f *family) *signals {
	s := &signals{caught: make(chan os.Signal, 16), family: f}
	for _, sig := range passedOn {
		if !signal.Ignored(sig) { // as under nohup: left alone, it stays ignored in the job
			signal.Notify(s.caught, sig)
		}
	}
	if terminal, err := os.Open("/dev/tty"); err == nil {
		_ = terminal.Close()
		s.summon()
	}
	return s
}

func (s *signals) summon() {
	s.witness = nil
	cmd := exec.Command("/bin/sh", "-c", `trap exit INT QUIT; read -r _`, "gpuyard-run")
	cmd.Env = []string{}
	input, err := cmd.StdinPipe()
	if err != nil {
		return
	}
	if wait, err := s.family.start(cmd, true); err == nil {
		ended := make(chan struct{})
		s.witness, s.dismiss = ended, input
		go func() { wait(); close(ended) }()
	}
}

// reachedGroup says whether a signal just caught was sent to the whole process group.
func (s *signals) reachedGroup() bool {
	if s.witness == nil {
		return false
	}
	select {
	case <-s.witness:
		s.summon()
		return true
	case <-time.After(witnessDelay):
		return false
	}
}

func (s *signals) close() {
	if s.witness != nil {
		_ = s.dismiss.Close()
	}
}

// pass hands a signal to the command.
func (j *job) pass(s os.Signal) {
	j.stopping = j.stopping || ends(s)
	if !j.signals.reachedGroup() {
		_ = j.child.process.Signal(s) // it may have just ended
	}
}

func ends(s os.Signal) bool {
	return s == syscall.SIGINT || s == syscall.SIGTERM || s == syscall.SIGQUIT || s == syscall.SIGHUP
}

func number(s os.Signal) int {
	n, _ := s.(syscall.Signal)
	return int(n)
}
