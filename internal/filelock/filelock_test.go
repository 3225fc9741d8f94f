package filelock_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/filelock"
)

// lockSharedWithChild returns a lock whose file is open in a child process too, as it is in every child between its
// fork and its exec.
func lockSharedWithChild(t *testing.T) (lock *filelock.Lock, endChild func()) {
	lock, err := filelock.Open(filepath.Join(t.TempDir(), "lock"))
	require.NoError(t, err)

	child := exec.CommandContext(t.Context(), "cat")
	child.ExtraFiles = []*os.File{lock.File}
	input, err := child.StdinPipe()
	require.NoError(t, err)
	require.NoError(t, child.Start())

	return lock, func() {
		require.NoError(t, input.Close())
		require.NoError(t, child.Wait())
	}
}

// tryLock takes the lock and releases it, and returns why it could not.
func tryLock(path string) error {
	lock, err := filelock.Open(path)
	if err != nil {
		return err
	}
	return lock.Close()
}

func TestCloseFreesAFileThatAChildShares(t *testing.T) {
	lock, endChild := lockSharedWithChild(t)
	defer endChild()
	require.ErrorIs(t, tryLock(lock.Name()), filelock.ErrHeld)

	require.NoError(t, lock.Close())
	require.NoError(t, tryLock(lock.Name()))
}

func TestClosingOnlyTheFileLeavesTheLockToTheChild(t *testing.T) {
	lock, endChild := lockSharedWithChild(t)
	require.NoError(t, lock.File.Close())
	require.ErrorIs(t, tryLock(lock.Name()), filelock.ErrHeld)

	endChild()
	require.NoError(t, tryLock(lock.Name()))
}
