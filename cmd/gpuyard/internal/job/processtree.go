package job

import (
	"os/exec"
	"sync"
)

// processRole says why a child process was started.
type processRole int

const (
	// roleCommand is the user's command.
	roleCommand processRole = iota
	// roleHelper is a process of gpuyard's own, which is no part of the job.
	roleHelper
)

// processTree tracks the processes that descend from this one.
type processTree struct {
	mu sync.Mutex
	// started holds, by PID, the children that a goroutine waits for.
	started map[int]processRole
}

func newProcessTree() *processTree {
	tree := &processTree{started: map[int]processRole{}}
	tree.adoptOrphans()
	return tree
}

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

		t.mu.Lock()
		defer t.mu.Unlock()
		delete(t.started, cmd.Process.Pid)
	}, nil
}
