// Package filelock locks a file, so that only one process at a time uses a folder. The kernel releases the lock when
// that process ends, however it ends.
package filelock

import (
	"errors"
	"fmt"
	"os"
	"syscall"
)

// ErrHeld says that another process has the lock.
var ErrHeld = errors.New("another process is using it")

// Lock is an open, locked file. If only its File is closed, child processes that inherited the file keep the lock.
type Lock struct{ *os.File }

// Open opens or creates a file and locks it. It does not wait: if the file is locked, it returns ErrHeld.
func Open(path string) (*Lock, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}

	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		_ = file.Close()
		if errors.Is(err, syscall.EWOULDBLOCK) {
			return nil, ErrHeld
		}
		return nil, fmt.Errorf("lock %s: %w", path, err)
	}

	return &Lock{File: file}, nil
}

// Close releases the lock at once, and closes the file. Closing alone would not be enough: a child process that is
// starting shares every open file until its exec, and would keep the lock until then.
func (l *Lock) Close() error {
	unlockErr := syscall.Flock(int(l.Fd()), syscall.LOCK_UN)
	return errors.Join(unlockErr, l.File.Close())
}
