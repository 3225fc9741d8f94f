package stack

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/gpuyard/gpuyard/internal/filelock"
	"github.com/gpuyard/gpuyard/internal/retry"
)

const (
	// nobody is the conventional user and group id of the account without rights.
	nobody = 65534
	// claimTimeout is how long a server that was left in the folder may take to stop.
	claimTimeout = 2 * time.Minute
	claimPoll    = 50 * time.Millisecond
	// logTailBytes is how much of the log an error shows.
	logTailBytes = 1500
)

// postgresFolder holds data/, password, log and lock. It runs PostgreSQL's programs on them.
type postgresFolder struct {
	dir string
	// bin holds the programs of the data's own major version.
	bin string
	// password is the superuser's.
	password string
	// account runs the programs. It is nil unless we are root, as whom PostgreSQL refuses to run.
	account *syscall.Credential
}

// openPostgresFolder finds the programs, and creates the folder and its password if need be.
func openPostgresFolder(dir string) (*postgresFolder, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	f := &postgresFolder{dir: dir}

	version, _ := os.ReadFile(f.path("data/PG_VERSION")) // a new folder has none, and takes the newest
	major, _ := strconv.Atoi(strings.TrimSpace(string(version)))
	if f.bin, err = FindPostgres(major); err != nil {
		return nil, err
	}

	if err := os.MkdirAll(f.dir, 0o700); err != nil {
		return nil, err
	}
	if err := f.ensurePassword(); err != nil {
		return nil, err
	}
	if os.Geteuid() == 0 {
		return f, f.chooseAccount()
	}
	return f, nil
}

func (f *postgresFolder) path(name string) string { return filepath.Join(f.dir, name) }

func (f *postgresFolder) ensurePassword() error {
	stored, _ := os.ReadFile(f.path("password")) // a new folder has none
	f.password = string(stored)
	if f.password != "" {
		return nil
	}

	f.password = rand.Text()
	return os.WriteFile(f.path("password"), []byte(f.password), 0o600)
}

// chooseAccount picks who runs the server in place of root, and gives them the folder. That is the data's owner, or
// else the user postgres, or else nobody.
func (f *postgresFolder) chooseAccount() error {
	if info, err := os.Stat(f.path("data")); err == nil {
		if owner := info.Sys().(*syscall.Stat_t); owner.Uid != 0 {
			f.account = &syscall.Credential{Uid: owner.Uid, Gid: owner.Gid}
			return os.Lchown(f.dir, int(owner.Uid), int(owner.Gid))
		}
	}

	uid := nobody
	gid := nobody
	if account, err := user.Lookup("postgres"); err == nil {
		uid, _ = strconv.Atoi(account.Uid)
		gid, _ = strconv.Atoi(account.Gid)
	}
	f.account = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}

	return filepath.WalkDir(f.dir, func(path string, _ fs.DirEntry, err error) error {
		return cmp.Or(err, os.Lchown(path, uid, gid))
	})
}

// claim is the folder and its lock, both open. The server's processes inherit them, so the lock is held while any lives.
type claim struct {
	dir  *os.File
	lock *filelock.Lock
}

// Close closes our copies without unlocking, so that the server keeps the lock.
func (c claim) Close() error { return errors.Join(c.dir.Close(), c.lock.File.Close()) }

// claim takes the folder for a new server.
func (f *postgresFolder) claim(ctx context.Context) (claim, error) {
	lock, err := f.awaitLock(ctx)
	if err != nil {
		return claim{}, err
	}

	// No server of ours lives, so a PID in that file is a zombie's or another program's. PostgreSQL would take either for
	// a running server.
	_ = os.Remove(f.pidFile())

	dir, err := os.Open(f.dir)
	if err != nil {
		return claim{}, errors.Join(err, lock.Close())
	}
	return claim{dir: dir, lock: lock}, nil
}

func (f *postgresFolder) pidFile() string { return f.path("data/postmaster.pid") }

// awaitLock takes the folder's lock. If a server that was left there holds it, it asks that once to stop, and waits.
func (f *postgresFolder) awaitLock(ctx context.Context) (*filelock.Lock, error) {
	ctx, cancel := context.WithTimeout(ctx, claimTimeout)
	defer cancel()

	asked := false
	for {
		lock, err := filelock.Open(f.path("lock"))
		if !errors.Is(err, filelock.ErrHeld) {
			return lock, err
		}

		if !asked {
			f.askServerToStop()
			asked = true
		}
		if !retry.Sleep(ctx, claimPoll) {
			return nil, fmt.Errorf("a PostgreSQL that was left in %s does not stop: end its processes, and try again", f.dir)
		}
	}
}

func (f *postgresFolder) askServerToStop() {
	content, _ := os.ReadFile(f.pidFile())
	firstLine, _, _ := strings.Cut(string(content), "\n")
	if pid, _ := strconv.Atoi(firstLine); pid > 1 {
		_ = syscall.Kill(pid, syscall.SIGINT) // it may be stopping already
	}
}

// seenByServer names a file for the server. Another account cannot cross a private parent such as /root, but it can
// go through the open folder that it inherits as descriptor 3.
func (f *postgresFolder) seenByServer(name string) string {
	if f.account != nil && runtime.GOOS == "linux" {
		return "/proc/self/fd/3/" + name
	}
	return f.path(name)
}

// command prepares one of PostgreSQL's programs, which inherits the claim.
func (f *postgresFolder) command(held claim, program string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(f.bin, program), args...)
	cmd.Dir = "/"
	cmd.ExtraFiles = []*os.File{held.dir, held.lock.File}
	cmd.Env = []string{"PATH=/usr/bin:/bin", "LC_ALL=C", "TZ=UTC", "LD_LIBRARY_PATH=" + os.Getenv("LD_LIBRARY_PATH")}

	// In a process group of its own, the server does not get Ctrl-C before the recorder has finished with it.
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: f.account, Setpgid: true}
	DieWithParent(cmd.SysProcAttr, syscall.SIGINT)
	return cmd
}

// initialise creates the data if there is none. It does so under another name first, so that an interrupted initdb
// leaves nothing that looks whole.
func (f *postgresFolder) initialise(held claim, scratch bool) error {
	if _, err := os.Stat(f.path("data")); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := os.RemoveAll(f.path("data.new")); err != nil {
		return err
	}

	args := []string{
		"-D", f.seenByServer("data.new"),
		"-U", superuser,
		"--pwfile", f.seenByServer("password"),
		"-A", "scram-sha-256",
		"-E", "UTF8",
		"--locale", "C",
	}
	if scratch {
		args = append(args, "--no-sync")
	}

	if output, err := f.command(held, "initdb", args...).CombinedOutput(); err != nil {
		return fmt.Errorf("initdb in %s: %w\n%s", f.dir, err, output)
	}
	return os.Rename(f.path("data.new"), f.path("data"))
}

// newLog creates an empty log, and keeps the last run's as log.old.
func (f *postgresFolder) newLog() (*os.File, error) {
	_ = os.Rename(f.path("log"), f.path("log.old")) // the first run has none
	return os.OpenFile(f.path("log"), os.O_WRONLY|os.O_CREATE|os.O_EXCL|os.O_APPEND, 0o600)
}

// logTail quotes the end of the log, for an error.
func (f *postgresFolder) logTail() string {
	log, _ := os.ReadFile(f.path("log"))
	return f.path("log") + " ends:\n" + string(log[max(0, len(log)-logTailBytes):])
}
