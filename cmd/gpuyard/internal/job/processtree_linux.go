package job

import (
	"os"
	"os/signal"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// adoptOrphans makes this process the parent of any descendant whose own parent ends. So a worker that
// has left the job's session, or has outlived a wrapper script, can still be found and stopped.
func (t *processTree) adoptOrphans() {
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return
	}

	childEnded := make(chan os.Signal, 1)
	signal.Notify(childEnded, unix.SIGCHLD)
	go func() {
		for range childEnded {
			t.reap()
		}
	}()
}

// reap waits for the adopted processes that have ended, which would otherwise stay as zombies.
func (t *processTree) reap() {
	t.mu.Lock()
	defer t.mu.Unlock()

	for _, process := range processesByParent()[os.Getpid()] {
		if _, awaited := t.started[process.PID]; !awaited {
			_, _ = unix.Wait4(process.PID, nil, unix.WNOHANG, nil) // This does nothing to one that still runs.
		}
	}
}

// running lists the job's processes that have not ended.
func (t *processTree) running() []int {
	t.mu.Lock()
	defer t.mu.Unlock()

	var pids []int
	children := processesByParent()
	queue := []int{os.Getpid()}
	for len(queue) > 0 {
		parent := queue[0]
		queue = queue[1:]

		for _, process := range children[parent] {
			if t.started[process.PID] == roleHelper {
				continue
			}
			queue = append(queue, process.PID)
			// A process whose first thread has ended shows as a zombie while its other threads run.
			if process.State != "Z" || process.NumThreads > 1 {
				pids = append(pids, process.PID)
			}
		}
		// /proc is not read in one step, so a reused PID can make a loop. Each parent is visited once.
		delete(children, parent)
	}
	return pids
}

// processesByParent returns every process of the machine, by its parent's PID.
func processesByParent() map[int][]procfs.ProcStat {
	all, _ := procfs.AllProcs() // Without /proc, only the command itself is known.

	children := map[int][]procfs.ProcStat{}
	for _, process := range all {
		if stat, err := process.Stat(); err == nil {
			children[stat.PPID] = append(children[stat.PPID], stat)
		}
	}
	return children
}
