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

// preamble gives jobs their verbs: use SIZE shows the job on its GPU, say adds to the log, and hold waits for site.end.
const preamble = `use() { echo "process gpu=$CUDA_VISIBLE_DEVICES pid=$$ memory=$1 util=20" >>"$JOBS"; }
say() { echo "$*" >>"$DIR/log"; }
hold() { until [ -e "$DIR/end" ] || [ ! -d "$DIR" ]; do sleep 0.05; done; }
`

// site is one node, named n1, with its producer and a NATS server.
type site struct {
	t      *testing.T
	nats   *testkit.NATSServer
	gpus   *fakenvml.Library
	client *client.Client
	events <-chan *events.Grant
	dir    string
}

func newSite(t *testing.T, gpus ...fakenvml.GPU) *site {
	t.Parallel()
	s := &site{t: t, nats: testkit.NATS(t), gpus: fakenvml.New(t, gpus...), dir: t.TempDir()}
	s.gpus.Update(func(state *fakenvml.State) { state.Reap = true })
	b := s.nats.Bus()
	s.client, s.events = client.Over(b, nil), testkit.Events[*events.Grant](t, b, events.TypeGrant)
	s.start(append([]string{"producer", "--node", "n1", "--interval", "100ms", "--spool-dir", t.TempDir()}, s.gpus.Flags()...)...)
	return s
}

func (s *site) command(args ...string) *exec.Cmd {
	cmd := testkit.Command(s.t, append([]string{"GPUYARD_NATS_URL=" + s.nats.URL, "GPUYARD_NODE=n1"}, args...)...)
	cmd.Env = append(cmd.Env, "JOBS="+s.gpus.JobsPath, "DIR="+s.dir)
	return cmd
}

func (s *site) start(args ...string) *testkit.Process {
	return testkit.StartCommand(s.t, s.command(args...))
}

func (s *site) output(args ...string) string {
	p := s.start(args...)
	require.Zero(s.t, p.Wait(), p.Stderr())
	return p.Stdout()
}

// admission starts a replica, and waits until one that knows the node answers.
func (s *site) admission(flags ...string) *testkit.Process {
	p := s.start(append([]string{"admission"}, flags...)...)
	s.await("GPUs", func(l grants.Listing) bool { return len(l.Rooms) > 0 })
	return p
}

func runArgs(flags, script string) []string {
	return slices.Concat([]string{"run"}, strings.Fields(flags), []string{"--", "sh", "-c", preamble + script})
}

func (s *site) run(flags, script string) *testkit.Process { return s.start(runArgs(flags, script)...) }

func (s *site) await(what string, holds func(grants.Listing) bool) (l grants.Listing) {
	s.t.Helper()
	testkit.Await(s.t, func() (err error) {
		ctx, cancel := context.WithTimeout(s.t.Context(), testkit.Patience)
		defer cancel()
		if l, err = s.client.List(ctx, grants.Query{Rooms: true}); err == nil && !holds(l) {
			err = fmt.Errorf("waiting for %s in %+v", what, l)
		}
		return err
	})
	return l
}

func (s *site) awaitNoGrants() {
	s.await("no grants", func(l grants.Listing) bool { return len(l.Grants)+len(l.Waiters) == 0 })
}

// event returns the next grant event with this action.
func (s *site) event(action string) *events.Grant {
	s.t.Helper()
	for {
		if e := testkit.Receive(s.t, s.events); e.Action == action {
			return e
		}
	}
}

func (s *site) end() { require.NoError(s.t, os.WriteFile(filepath.Join(s.dir, "end"), nil, 0o600)) }

// log returns what jobs have said, once that is at least so many lines.
func (s *site) log(atLeast int) (lines []string) {
	s.t.Helper()
	testkit.Await(s.t, func() error {
		text, err := os.ReadFile(filepath.Join(s.dir, "log"))
		if lines = strings.Split(strings.TrimSpace(string(text)), "\n"); err == nil && (len(text) == 0 || len(lines) < atLeast) {
			err = fmt.Errorf("the log is only %q", lines)
		}
		return err
	})
	return lines
}
