package proc

import "syscall"

// Watch tells in one system call that a process is still the same. It holds the process's comm file open: a read of
// that fails once the process has ended, whoever has its PID by then, and gives another name after an exec.
type Watch struct {
	fd      int
	command string
}

// Watch returns nil if the process has changed already, or this /proc is a copy, whose files do not follow processes.
func (fs FS) Watch(s Stat) *Watch {
	fd, err := syscall.Open(fs.Path(s.PID, "comm"), syscall.O_RDONLY|syscall.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	w := &Watch{fd, s.Command + "\n"}
	var info syscall.Stat_t
	if again, _ := fs.Stat(s.PID); again.Start != s.Start || syscall.Fstat(fd, &info) != nil || info.Size != 0 {
		w.Close()
		return nil
	}
	return w
}

// Unchanged is false for a nil Watch.
func (w *Watch) Unchanged() bool {
	if w == nil {
		return false
	}
	var name [128]byte
	n, _ := syscall.Pread(w.fd, name[:], 0)
	return n > 0 && string(name[:n]) == w.command
}

// Close may be called once, and on a nil Watch.
func (w *Watch) Close() {
	if w != nil {
		_ = syscall.Close(w.fd)
	}
}
