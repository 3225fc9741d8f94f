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

// postgresFolder holds data/, password, log and lock, and knows as whom and from where to run the server on them.
type postgresFolder struct {
	dir, bin, password string
	account            *syscall.Credential // nil unless we are root, whom PostgreSQL refuses
}

func openPostgresFolder(dir string) (f *postgresFolder, err error) {
	f = &postgresFolder{}
	if f.dir, err = filepath.Abs(dir); err != nil {
		return nil, err
	}
	version, _ := os.ReadFile(f.path("data/PG_VERSION")) // a new folder has none
	major, _ := strconv.Atoi(strings.TrimSpace(string(version)))
	if f.bin, err = FindPostgres(major); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(f.dir, 0o700); err != nil {
		return nil, err
	}
	password, _ := os.ReadFile(f.path("password"))
	if f.password = string(password); f.password == "" {
		f.password = rand.Text()
		if err := os.WriteFile(f.path("password"), []byte(f.password), 0o600); err != nil {
			return nil, err
		}
	}
	if os.Geteuid() == 0 {
		err = f.handOver()
	}
	return f, err
}

func (f *postgresFolder) path(name string) string { return filepath.Join(f.dir, name) }

// handOver picks the account that runs the server: the data's owner, or else postgres or nobody, who then gets the folder.
func (f *postgresFolder) handOver() error {
	if info, err := os.Stat(f.path("data")); err == nil && info.Sys().(*syscall.Stat_t).Uid != 0 {
		owner := info.Sys().(*syscall.Stat_t)
		f.account = &syscall.Credential{Uid: owner.Uid, Gid: owner.Gid}
		return os.Lchown(f.dir, int(owner.Uid), int(owner.Gid))
	}
	uid, gid := 65534, 65534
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

// Close leaves the lock to the server.
func (c claim) Close() error { return errors.Join(c.dir.Close(), c.lock.File.Close()) }

// claim waits for the folder to be free, and asks a server that is left there to stop.
func (f *postgresFolder) claim(ctx context.Context) (c claim, err error) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	pidFile := f.path("data/postmaster.pid")
	for asked := false; ; asked = true {
		if c.lock, err = filelock.Open(f.path("lock")); !errors.Is(err, filelock.ErrHeld) {
			break
		}
		content, _ := os.ReadFile(pidFile)
		firstLine, _, _ := strings.Cut(string(content), "\n")
		if pid, _ := strconv.Atoi(firstLine); pid > 1 && !asked {
			_ = syscall.Kill(pid, syscall.SIGINT) // it may be stopping already
		}
		if !retry.Sleep(ctx, 50*time.Millisecond) {
			return c, fmt.Errorf("a PostgreSQL that was left in %s does not stop: end its processes, and try again", f.dir)
		}
	}
	if err != nil {
		return c, err
	}
	// No server of ours lives, so a PID there is a zombie's or a stranger's. PostgreSQL would take either for a running server.
	_ = os.Remove(pidFile)
	if c.dir, err = os.Open(f.dir); err != nil {
		return c, errors.Join(err, c.lock.Close())
	}
	return c, nil
}

// seenByServer names a file for the server. Another account cannot cross a private parent such as /root, but it can
// go through the folder that it inherited open.
func (f *postgresFolder) seenByServer(name string) string {
	if f.account != nil && runtime.GOOS == "linux" {
		return "/proc/self/fd/3/" + name
	}
	return f.path(name)
}

func (f *postgresFolder) command(held claim, program string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(f.bin, program), args...)
	cmd.Dir, cmd.ExtraFiles = "/", []*os.File{held.dir, held.lock.File}
	cmd.Env = []string{"PATH=/usr/bin:/bin", "LC_ALL=C", "TZ=UTC", "LD_LIBRARY_PATH=" + os.Getenv("LD_LIBRARY_PATH")}
	// In a group of its own, the server does not hear Ctrl-C before the recorder has finished with it.
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: f.account, Setpgid: true}
	DieWithParent(cmd.SysProcAttr, syscall.SIGINT)
	return cmd
}

// initialise makes the data under another name first, so that an interrupted initdb leaves nothing that looks whole.
func (f *postgresFolder) initialise(held claim, scratch bool) error {
	if _, err := os.Stat(f.path("data")); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := os.RemoveAll(f.path("data.new")); err != nil {
		return err
	}
	args := []string{"-D", f.seenByServer("data.new"), "-U", superuser, "--pwfile", f.seenByServer("password"),
		"-A", "scram-sha-256", "-E", "UTF8", "--locale", "C"}
	if scratch {
		args = append(args, "--no-sync")
	}
	if output, err := f.command(held, "initdb", args...).CombinedOutput(); err != nil {
		return fmt.Errorf("initdb in %s: %w\n%s", f.dir, err, output)
	}
	return os.Rename(f.path("data.new"), f.path("data"))
}

// newLog keeps the last run's log beside the new one.
func (f *postgresFolder) newLog() (*os.File, error) {
	_ = os.Rename(f.path("log"), f.path("log.old")) // the first run has none
	return os.OpenFile(f.path("log"), os.O_WRONLY|os.O_CREATE|os.O_EXCL|os.O_APPEND, 0o600)
}

func (f *postgresFolder) logTail() string {
	log, _ := os.ReadFile(f.path("log"))
	return f.path("log") + " ends:\n" + string(log[max(0, len(log)-1500):])
}
