package admission

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/testkit"
	"github.com/gpuyard/gpuyard/internal/testkit/fakenvml"
	"github.com/gpuyard/gpuyard/libs/client"
	"github.com/gpuyard/gpuyard/libs/client/grants"
	"github.com/gpuyard/gpuyard/libs/events"
)

func TestMain(m *testing.M) { testkit.Main(m) }

const gib = 1 << 30

// preamble defines shell functions for jobs: "use SIZE" shows the job as a process on its GPU, "say" adds a line
// to the log, "await NAME" waits until the test touches that file or calls endJobs, and "hold" waits for endJobs.
const preamble = `use() { echo "process gpu=$CUDA_VISIBLE_DEVICES pid=$$ memory=$1 util=20" >>"$JOBS"; }
say() { echo "$*" >>"$DIR/log"; }
await() { until [ -e "$DIR/$1" ] || [ -e "$DIR/end" ] || [ ! -d "$DIR" ]; do sleep 0.05; done; }
hold() { await end; }
`

// site is one node, named n1, with its producer and a NATS server.
type site struct {
	t      *testing.T
	nats   *testkit.NATSServer
	gpus   *fakenvml.Library
	client *client.Client
	events <-chan *events.Grant
	dir    string // $DIR for jobs
}

func newSite(t *testing.T, gpus ...fakenvml.GPU) *site {
	t.Parallel()
	s := &site{
		t:    t,
		nats: testkit.NATS(t),
		gpus: fakenvml.New(t, gpus...),
		dir:  t.TempDir(),
	}
	s.gpus.Update(func(state *fakenvml.State) { state.Reap = true })
	t.Cleanup(s.awaitNoProcesses)

	b := s.nats.Bus()
	s.client = client.Over(b, nil)
	s.events = testkit.Events[*events.Grant](t, b, events.TypeGrant)

	producer := []string{"producer", "--node", "n1", "--interval", "100ms", "--spool-dir", t.TempDir()}
	s.start(append(producer, s.gpus.Flags()...)...)
	return s
}

// awaitNoProcesses ends the jobs, and waits until no process has the site's $DIR. Keepers outlive what a test stops.
func (s *site) awaitNoProcesses() {
	s.endJobs()
	testkit.Await(s.t, func() error {
		environments, err := filepath.Glob("/proc/[0-9]*/environ")
		for _, path := range environments {
			variables, _ := os.ReadFile(path) // The process may have ended, or be another user's.
			if slices.Contains(strings.Split(string(variables), "\x00"), "DIR="+s.dir) {
				return fmt.Errorf("%s is left behind", filepath.Dir(path))
			}
		}
		return err
	})
}

// command prepares a call of gpuyard on this site.
func (s *site) command(args ...string) *exec.Cmd {
	cmd := testkit.Command(s.t, append([]string{"GPUYARD_NATS_URL=" + s.nats.URL, "GPUYARD_NODE=n1"}, args...)...)
	cmd.Env = append(cmd.Env, "JOBS="+s.gpus.JobsPath, "DIR="+s.dir, "XDG_STATE_HOME="+s.dir)
	return cmd
}

func (s *site) start(args ...string) *testkit.Process {
	return testkit.StartCommand(s.t, s.command(args...))
}

// output runs a command that must succeed.
func (s *site) output(args ...string) string {
	p := s.start(args...)
	require.Zero(s.t, p.Wait(), p.Stderr())
	return p.Stdout()
}

// startAdmission starts a replica, and waits until one that knows the node answers.
func (s *site) startAdmission(flags ...string) *testkit.Process {
	p := s.start(append([]string{"admission"}, flags...)...)
	s.awaitListing("GPUs", func(l grants.Listing) bool { return len(l.Rooms) > 0 })
	return p
}

// runArgs are the arguments that run a shell script, after the preamble, under `gpuyard run`.
func runArgs(flags, script string) []string {
	return slices.Concat([]string{"run"}, strings.Fields(flags), []string{"--", "sh", "-c", preamble + script})
}

func (s *site) run(flags, script string) *testkit.Process { return s.start(runArgs(flags, script)...) }

// awaitListing returns admission's listing once it meets a condition, which what names for a failure.
func (s *site) awaitListing(what string, condition func(grants.Listing) bool) (listing grants.Listing) {
	s.t.Helper()
	testkit.Await(s.t, func() (err error) {
		ctx, cancel := context.WithTimeout(s.t.Context(), testkit.Patience)
		defer cancel()

		listing, err = s.client.List(ctx, grants.Query{Rooms: true})
		if err == nil && !condition(listing) {
			return fmt.Errorf("waiting for %s in %+v", what, listing)
		}
		return err
	})
	return listing
}

func (s *site) awaitNoGrants() {
	s.awaitListing("no grants", func(l grants.Listing) bool { return len(l.Grants)+len(l.Waiters) == 0 })
}

// awaitEvent returns the next grant event with this action, and drops those before it.
func (s *site) awaitEvent(action string) *events.Grant {
	s.t.Helper()
	for {
		if e := testkit.Receive(s.t, s.events); e.Action == action {
			return e
		}
	}
}

// touch makes an empty file in the jobs' folder.
func (s *site) touch(name string) {
	require.NoError(s.t, os.WriteFile(filepath.Join(s.dir, name), nil, 0o600))
}

// endJobs lets every job go on past "hold".
func (s *site) endJobs() { s.touch("end") }

// awaitLog returns what jobs have said, once that is at least so many lines.
func (s *site) awaitLog(atLeast int) (lines []string) {
	s.t.Helper()
	testkit.Await(s.t, func() error {
		text, err := os.ReadFile(filepath.Join(s.dir, "log"))
		if err != nil {
			return err
		}

		lines = strings.Split(strings.TrimSpace(string(text)), "\n")
		if len(text) == 0 || len(lines) < atLeast {
			return fmt.Errorf("the log is only %q", lines)
		}
		return nil
	})
	return lines
}
