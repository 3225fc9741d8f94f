package job

import (
	"os/exec"
	"sync"
)

// family is the processes that descend from this one.
type family struct {
	mu sync.Mutex
	// started are the children that a goroutine waits for. The value is true for a helper, which is no part of the job.
	started map[int]bool
}

func newFamily() *family {
	f := &family{started: map[int]bool{}}
	f.adoptOrphans()
	return f
}

// start starts a child, and returns the function that waits for its end.
func (f *family) start(cmd *exec.Cmd, helper bool) (wait func(), err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	f.started[cmd.Process.Pid] = helper
	return func() {
		_ = cmd.Wait() // the outcome is in cmd.ProcessState
		f.mu.Lock()
		defer f.mu.Unlock()
		delete(f.started, cmd.Process.Pid)
	}, nil
}
