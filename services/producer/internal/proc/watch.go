package proc

import "syscall"

// Watch checks in one system call that a process is still the same. It holds the process's comm file open. Reading
// that file fails once the process has ended, even if its PID has been reused, and gives another name after an exec.
type Watch struct {
	fd      int
	command string // as the file gives it, with a newline
}

// Watch starts to watch a process. It returns nil if the process has already been replaced, or if this /proc is a
// copy, whose files do not follow processes.
func (fs FS) Watch(s Stat) *Watch {
	fd, err := syscall.Open(fs.Path(s.PID, "comm"), syscall.O_RDONLY|syscall.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	w := &Watch{fd: fd, command: s.Command + "\n"}

	// The PID may have been reused before the file was opened.
	if current, _ := fs.Stat(s.PID); current.Start != s.Start {
		w.Close()
		return nil
	}

	// The files of a real /proc report no size.
	var info syscall.Stat_t
	if syscall.Fstat(fd, &info) != nil || info.Size != 0 {
		w.Close()
		return nil
	}
	return w
}

// Unchanged reports whether the process still runs the same program. It is false for a nil Watch.
func (w *Watch) Unchanged() bool {
	if w == nil {
		return false
	}
	var name [128]byte
	n, _ := syscall.Pread(w.fd, name[:], 0)
	return n > 0 && string(name[:n]) == w.command
}

// Close releases the file. It must be called only once, and does nothing on a nil Watch.
func (w *Watch) Close() {
	if w != nil {
		_ = syscall.Close(w.fd)
	}
}
