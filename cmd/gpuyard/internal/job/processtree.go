package job

import (
	"cmp"
	"os"
	"os/exec"
	"slices"
	"sync"
	"syscall"

	"github.com/gpuyard/gpuyard/libs/client/grants"
)

// processRole says why a child process was started.
type processRole int

const (
	// roleCommand is the user's command.
	roleCommand processRole = iota
	// roleHelper is a process of gpuyard's own, which is no part of the job.
	roleHelper
	// roleKeeper is a keeper. It is no part of the job, but its descendants are.
	roleKeeper
)

// processTree tracks the processes that descend from this one.
type processTree struct {
	mu sync.Mutex
	// started holds, by PID, the processes that a goroutine waits for.
	started map[int]processRole
	// lastOldest is what oldest found last.
	lastOldest process
}

// process is a process of the job. Its start, in clock ticks since boot, tells it from a later one with the same PID.
type process struct {
	pid   int
	name  string
	start uint64
}

func newProcessTree() *processTree { return &processTree{started: map[int]processRole{}} }

// start starts a child, and returns the function that waits for its end.
func (t *processTree) start(cmd *exec.Cmd, role processRole) (wait func(), err error) {
	// The lock is held from before the start, so that a child that ends at once is not reaped as an orphan.
	t.mu.Lock()
	defer t.mu.Unlock()

	if err := cmd.Start(); err != nil {
		return nil, err
	}
	t.started[cmd.Process.Pid] = role

	return func() {
		_ = cmd.Wait() // The outcome is in cmd.ProcessState.
		t.untrack(cmd.Process.Pid)
	}, nil
}

// track keeps a keeper's command from being reaped as an orphan, should it become one.
func (t *processTree) track(pid int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.started[pid] = roleCommand
}

func (t *processTree) untrack(pid int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.started, pid)
}

// oldest returns the job's process that has run longest, or nil if none is left. While that one lives, the machine's
// processes are not searched again.
func (t *processTree) oldest() *grants.Process {
	t.mu.Lock()
	oldest := t.lastOldest
	t.mu.Unlock()

	oldest, lives := oldest.refresh()
	if !lives {
		all := t.running()
		if len(all) == 0 {
			return nil
		}
		oldest = slices.MinFunc(all, func(a, b process) int { return cmp.Compare(a.start, b.start) })
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	t.lastOldest = oldest
	return &grants.Process{PID: oldest.pid, Name: oldest.name}
}

// signalAll sends a signal to the command and to every other process of the job. Signalling one that has just ended
// fails, harmlessly.
func (t *processTree) signalAll(command *os.Process, sig syscall.Signal) {
	all := t.running()
	_ = command.Signal(sig)

	for _, p := range all {
		if p.pid != command.Pid {
			_ = syscall.Kill(p.pid, sig)
		}
	}
}
