package admission

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/testkit"
	"github.com/gpuyard/gpuyard/libs/client/grants"
)

// account is an unprivileged user of a site. It has no entry in /etc/passwd, so its name is its uid.
type account struct {
	*site
	uid  string
	home string // it holds a copy of the program
}

func asRoot(args ...string) *exec.Cmd {
	if os.Geteuid() != 0 {
		return exec.Command("sudo", append([]string{"-n"}, args...)...)
	}
	return exec.Command(args[0], args[1:]...)
}

func (s *site) newAccount(uid string) account {
	testkit.Need(s.t, "root or sudo, and setpriv, to act as other users", asRoot("setpriv", "--version").Run())

	home, err := os.MkdirTemp("", "gpuyard-home-") // The test's own folders are closed to other users.
	require.NoError(s.t, err)
	s.t.Cleanup(func() { _ = asRoot("rm", "-r", home).Run() })

	require.NoError(s.t, exec.Command("install", testkit.Binary(s.t), filepath.Join(home, "gpuyard")).Run())
	require.NoError(s.t, os.Chmod(home, 0o755))
	require.NoError(s.t, asRoot("chown", uid, home).Run())
	return account{site: s, uid: uid, home: home}
}

// withHomeOf returns the same user, with HOME set to another's.
func (a account) withHomeOf(other account) account {
	a.home = other.home
	return a
}

// call runs a command as the user, requires a status, and returns all that it printed.
func (a account) call(status int, args ...string) string {
	a.t.Helper()
	become := []string{"setpriv", "--reuid", a.uid, "--regid", a.uid, "--clear-groups"}
	env := []string{
		"env", "-i", "PATH=/usr/bin:/bin", "HOME=" + a.home, "DIR=" + a.home,
		"GPUYARD_ENV_FILE=none", "GPUYARD_NODE=n1", "GPUYARD_NATS_URL=" + a.nats.URL,
	}
	cmd := asRoot(slices.Concat(become, env, []string{filepath.Join(a.home, "gpuyard")}, args)...)
	cmd.Dir = a.home

	p := testkit.StartCommand(a.t, cmd)
	require.Equal(a.t, status, p.Wait(), p.Stderr())
	return p.Stdout() + p.Stderr()
}

func TestOnlyItsOwnUserReadsOrCancelsAJob(t *testing.T) {
	s := newSite(t, card24())
	ana := s.newAccount("61001")
	ben := s.newAccount("61002")
	s.startAdmission()

	ana.call(0, runArgs("--memory 20G --detach --name train", `echo "secret of $(id -u)"; hold`)...)
	ana.call(0, runArgs("--memory 20G --detach --name next", "true")...)
	ben.call(0, runArgs("--memory 20G --detach --name urgent --priority 1000", "hold")...)
	listing := s.awaitListing("two waiters", func(l grants.Listing) bool { return len(l.Waiters) == 2 })
	assert.Equal(t, "next", listing.Waiters[0].Name, "a priority passes no other user")

	testkit.Await(t, func() error {
		if log := ana.call(0, "logs", "train"); !strings.Contains(log, "secret of 61001") {
			return fmt.Errorf("the log is only %q", log)
		}
		return nil
	})
	running := listing.Grants[0]
	assert.Contains(t, ben.call(1, "logs", running.GrantID), "you have no log")
	assert.Contains(t, ben.withHomeOf(ana).call(1, "logs", "train"), "permission denied")

	assert.Contains(t, ben.call(1, "queue", "cancel", "train"), "belongs to 61001")
	assert.Contains(t, ben.call(1, "queue", "cancel", listing.Waiters[0].GrantID), "belongs to 61001")
	assert.Contains(t, ben.call(1, "queue", "cancel", running.GrantID), "not permitted to signal it")

	ana.call(0, "queue", "cancel", "next", "train")
	assert.Contains(t, ana.call(0, "logs", "--follow", "train"), "ended with status 143")
	s.awaitListing("ben's job", func(l grants.Listing) bool { return len(l.Grants) == 1 && l.Grants[0].Name == "urgent" })
	ben.call(0, "queue", "cancel", "urgent")
	ben.call(0, "logs", "--follow", "urgent")
	s.awaitNoGrants()
}
