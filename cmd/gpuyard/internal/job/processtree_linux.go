package job

import (
	"os"
	"os/signal"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// becomeSubreaper makes this process the parent of any descendant whose own parent ends. So a worker that
// has left the job's session, or has outlived a wrapper script, can still be found and stopped.
func becomeSubreaper() {
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) // Linux has had it since 3.4.
}

// adoptOrphans has `run` take over the processes of a keeper that is killed.
func (t *processTree) adoptOrphans() {
	becomeSubreaper()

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

// running lists the job's processes that have not ended. A job that it has detached is one of its own.
func (t *processTree) running() []process {
	t.mu.Lock()
	defer t.mu.Unlock()

	var all []process
	children := processesByParent()
	queue := []int{os.Getpid()}
	for len(queue) > 0 {
		parent := queue[0]
		queue = queue[1:]

		for _, stat := range children[parent] {
			role := t.started[stat.PID]
			if role == roleHelper || stat.Comm == detachedName {
				continue
			}
			queue = append(queue, stat.PID)
			if role != roleKeeper && !hasEnded(stat) {
				all = append(all, processOf(stat))
			}
		}
		// /proc is not read in one step, so a reused PID can make a loop. Each parent is visited once.
		delete(children, parent)
	}
	return all
}

func processOf(stat procfs.ProcStat) process {
	return process{pid: stat.PID, name: stat.Comm, start: stat.Starttime}
}

// hasEnded allows for a process whose first thread has ended, which shows as a zombie while its other threads run.
func hasEnded(stat procfs.ProcStat) bool { return stat.State == "Z" && stat.NumThreads <= 1 }

// refresh returns the process under its present name, and whether it is still one of the job's.
func (p process) refresh() (process, bool) {
	stat, err := statOf(p.pid)
	return processOf(stat), err == nil && stat.Starttime == p.start && !hasEnded(stat) && stat.Comm != detachedName
}

// suspended reports whether a signal or a debugger has stopped a process.
func suspended(pid int) bool {
	stat, err := statOf(pid)
	return err == nil && (stat.State == "T" || stat.State == "t")
}

func statOf(pid int) (procfs.ProcStat, error) {
	p, err := procfs.NewProc(pid)
	if err != nil {
		return procfs.ProcStat{}, err
	}
	return p.Stat()
}

// findKeepers returns the keepers of all of this machine's jobs.
func findKeepers() (keepers []keeperProcess) {
	all, _ := procfs.AllProcs()
	for _, p := range all {
		if name, _ := p.Comm(); name != keeperName {
			continue
		}
		if args, _ := p.CmdLine(); len(args) >= 3 {
			keepers = append(keepers, keeperProcess{pid: p.PID, workload: args[1], grantIDs: args[3:]})
		}
	}
	return keepers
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
