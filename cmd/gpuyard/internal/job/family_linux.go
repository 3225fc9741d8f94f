package job

import (
	"os"
	"os/signal"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// adoptOrphans makes this process the parent of any descendant whose own parent ends. So a worker that
// has left the job's session, or has outlived a wrapper script, can still be found and stopped.
func (f *family) adoptOrphans() {
	if unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) != nil {
		return
	}
	ended := make(chan os.Signal, 1)
	signal.Notify(ended, unix.SIGCHLD)
	go func() {
		for range ended {
			f.reap()
		}
	}()
}

func (f *family) reap() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, p := range processesByParent()[os.Getpid()] {
		if _, awaited := f.started[p.PID]; !awaited {
			_, _ = unix.Wait4(p.PID, nil, unix.WNOHANG, nil) // it does nothing to one that still runs
		}
	}
}

// living lists the job's processes that have not ended.
func (f *family) living() (pids []int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	children := processesByParent()
	for next := []int{os.Getpid()}; len(next) > 0; next = next[1:] {
		for _, p := range children[next[0]] {
			if f.started[p.PID] {
				continue
			}
			// A process whose first thread has ended shows as a zombie while its other threads run.
			if next = append(next, p.PID); p.State != "Z" || p.NumThreads > 1 {
				pids = append(pids, p.PID)
			}
		}
		delete(children, next[0])
	}
	return pids
}

func processesByParent() map[int][]procfs.ProcStat {
	all, _ := procfs.AllProcs() // without /proc only the command itself is known
	children := map[int][]procfs.ProcStat{}
	for _, p := range all {
		if stat, err := p.Stat(); err == nil {
			children[stat.PPID] = append(children[stat.PPID], stat)
		}
	}
	return children
}
