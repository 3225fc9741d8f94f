// Package filelock keeps a folder to one process. The kernel releases the lock when that process ends, however it ends.
package filelock

import (
	"errors"
	"fmt"
	"os"
	"syscall"
)

// ErrHeld says that another process has the lock.
var ErrHeld = errors.New("another process is using it")

// Lock is an open, locked file. Closing only its File leaves the lock to the processes that inherited it.
type Lock struct{ *os.File }

// Open opens or creates a file and locks it, without waiting.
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
	return &Lock{file}, nil
}

// Close frees the file at once. It unlocks first, because a child that is starting shares every open file until its exec.
func (l *Lock) Close() error {
	return errors.Join(syscall.Flock(int(l.Fd()), syscall.LOCK_UN), l.File.Close())
}
