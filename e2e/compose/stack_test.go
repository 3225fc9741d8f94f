// Package compose_test starts the real compose.yaml once, uses it as its operator would, and then breaks it.
package compose_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/mod/semver"

	"github.com/gpuyard/gpuyard/internal/access"
	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/testkit"
	"github.com/gpuyard/gpuyard/internal/testkit/fakenvml"
)

var (
	full  = flag.Bool("full", false, "strike each container on its own, for longer, and wait for it to recover")
	seed  = flag.Uint64("seed", 1, "picks the order of the faults, and the load")
	clone = flag.Bool("clone", false, "build the image from a fresh clone, and start compose.yaml with its defaults")
)

const inside = "e2e/compose/testdata/inside.yaml"

func TestMain(m *testing.M) { testkit.Main(m) }

func TestRealCompose(t *testing.T) {
	s := startStack(t)
	t.Run("containers are confined", s.testConfinement)
	t.Run("doors are locked", s.testRefusals)
	t.Run("the demo shows in SQL and the console", s.testDemo)
	if !*clone {
		t.Run("a producer on the C library yields rows", s.testProducer)
		m := s.newMachine(t)
		if t.Run("a machine joins", m.testJoin) && t.Run("its other users need no set-up", m.testSecondUser) {
			t.Run("chaos", func(t *testing.T) { s.testChaos(t, m) })
		}
	}
	t.Run("no secret is logged", s.testLogs)
}

// stack is a compose project of this test's own, on free ports.
type stack struct {
	root, project string
	files, env    []string
	address       map[string]string // by the middle of GPUYARD_*_PORT
	secrets       *access.Secrets
	authority     string // a file
	database      string // the owner's URL
	started       time.Time
}

// leastCompose is the oldest Docker Compose that reads compose.yaml and its overlays.
const leastCompose = "2.24.4"

// findCompose returns why this machine cannot run compose.yaml, or nil if it can.
func findCompose() error {
	output, err := exec.Command("docker", "compose", "version", "--short").Output()
	if err != nil {
		return err
	}
	version := strings.TrimPrefix(strings.TrimSpace(string(output)), "v")
	if semver.Compare("v"+version, "v"+leastCompose) < 0 {
		return fmt.Errorf("this is Compose %s", version)
	}
	return exec.Command("docker", "compose", "ls").Run() // which needs the engine
}

func startStack(t *testing.T) *stack {
	testkit.Need(t, "Docker with Compose "+leastCompose+" or later", findCompose())
	s := &stack{root: "../..", project: "gpuyard-test-" + strings.ToLower(rand.Text()[:8]), address: map[string]string{}}
	s.env = []string{"GPUYARD_IMAGE=" + s.project, "COMPOSE_PROJECT_NAME=" + s.project, "COMPOSE_DISABLE_ENV_FILE=true"}
	for _, name := range []string{"NATS", "NATS_2", "NATS_3", "POSTGRES", "ROUTER", "ROUTER_2", "CONSOLE", "CONSOLE_2"} {
		s.address[name] = testkit.FreeAddress(t)
		s.env = append(s.env, "GPUYARD_"+name+"_PORT="+strings.TrimPrefix(s.address[name], "127.0.0.1:"))
	}
	testkit.Image(t, "POSTGRES")
	testkit.Image(t, "NATS")
	if *clone {
		s.root = t.TempDir()
		run(t, exec.Command("git", "clone", "--quiet", "../..", s.root))
		s.files = []string{"compose.yaml", inside}
	} else {
		s.buildImage(t)
		s.addOverlays(t)
	}
	t.Cleanup(func() { s.remove(t) })
	if *clone {
		s.compose(t, "build")
	}
	s.started = time.Now()
	s.compose(t, "up", "--detach", "--wait", "--wait-timeout", "300")
	s.readSecrets(t)
	return s
}

// buildImage runs the real Dockerfile on the binary under test.
func (s *stack) buildImage(t *testing.T) {
	context := t.TempDir()
	run(t, exec.Command("cp", testkit.Binary(t), "../../go.mod", "../../go.sum", "../../deployments/Dockerfile", context))
	base := testkit.Image(t, "BASE")
	docker(t, "build", "--quiet", "--tag", s.project, "--build-arg", "PREBUILT="+filepath.Base(testkit.Binary(t)),
		"--build-arg", "GO_IMAGE="+base, "--build-arg", "BASE_IMAGE="+base, context)
}

func (s *stack) addOverlays(t *testing.T) {
	library := fakenvml.New(t, fakenvml.GPU{MemoryTotal: 24 << 30, Processes: []fakenvml.Process{{PID: os.Getpid(), Memory: 6 << 30}}})
	s.env = append(s.env, "NVML_DIR="+library.Dir, "GPUYARD_SETTINGS=./e2e/compose/testdata/settings")
	s.files = []string{"compose.yaml", "deployments/compose/ha.yaml", "deployments/compose/gpu.yaml", inside, "e2e/compose/testdata/overlay.yaml"}
}

func (s *stack) readSecrets(t *testing.T) {
	dir := t.TempDir()
	docker(t, "cp", s.project+"-secrets-1:/secrets/admin/.", dir)
	var err error
	s.secrets, err = access.Read(dir)
	require.NoError(t, err)
	s.authority = filepath.Join(dir, "ca.pem")
	s.database = s.databaseURL("gpuyard", s.secrets.Get(access.DatabaseOwner))
}

func (s *stack) databaseURL(user, password string) string {
	return fmt.Sprintf("postgres://%s:%s@%s/gpuyard?sslmode=verify-full&sslrootcert=%s", user, password, s.address["POSTGRES"], s.authority)
}

func (s *stack) remove(t *testing.T) {
	if t.Failed() {
		logs, _ := s.command("logs", "--no-color", "--timestamps").CombinedOutput() // as much as there is
		path := filepath.Join(os.TempDir(), s.project+".log")
		assert.NoError(t, os.WriteFile(path, logs, 0o600))
		t.Logf("the containers' logs are in %s\n%s", path, s.compose(t, "ps", "--all", "--format", "{{.Name}} {{.Status}}"))
	}
	// Docker can miscount a network's endpoints (moby/moby#42119), and then keeps the empty network until it restarts.
	if output, err := s.command("down", "--volumes", "--timeout", "0").CombinedOutput(); err != nil {
		require.Contains(t, string(output), "has active endpoints", "compose down: %v", err)
		ours := "label=com.docker.compose.project=" + s.project
		require.Empty(t, docker(t, "ps", "--all", "--quiet", "--filter", ours), "%s", output)
		if volumes := strings.Fields(docker(t, "volume", "ls", "--quiet", "--filter", ours)); len(volumes) > 0 {
			docker(t, append([]string{"volume", "rm", "--force"}, volumes...)...)
		}
		t.Logf("Docker keeps the empty network %s", s.network())
	}
	docker(t, "rmi", "--no-prune", s.project)
}

func (s *stack) command(args ...string) *exec.Cmd {
	cmd := exec.Command("docker", append([]string{"compose", "--progress", "quiet", "--profile", "demo"}, args...)...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool {
		name, _, _ := strings.Cut(v, "=")
		return strings.HasPrefix(name, "GPUYARD_") && !strings.HasSuffix(name, "_IMAGE")
	})
	cmd.Dir, cmd.Env = s.root, append(append(cmd.Env, s.env...), "COMPOSE_FILE="+strings.Join(s.files, ":"))
	return cmd
}

func (s *stack) compose(t *testing.T, args ...string) string {
	t.Helper()
	return run(t, s.command(args...))
}

// cli runs gpuyard as the docs tell the operator to.
func (s *stack) cli(t *testing.T, args ...string) string {
	t.Helper()
	return s.compose(t, append([]string{"run", "--rm", "cli"}, args...)...)
}

// container names one replica of a service.
func (s *stack) container(service string, replica int) string {
	return fmt.Sprintf("%s-%s-%d", s.project, service, replica)
}

// connect reaches NATS from the host, as a role.
func (s *stack) connect(t *testing.T, role access.Role) *bus.Bus {
	url := s.secrets.URL(role, "tls", s.address["NATS"], s.address["NATS_2"], s.address["NATS_3"])
	b, err := bus.Connect(bus.Options{URL: url, CA: s.authority, Name: "test"})
	require.NoError(t, err)
	t.Cleanup(b.Close)
	return b
}

func docker(t *testing.T, args ...string) string {
	t.Helper()
	return run(t, exec.Command("docker", args...))
}

func run(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	require.NoError(t, err, "%v\n%s%s", cmd.Args, stdout, &stderr)
	return strings.TrimSpace(string(stdout))
}

// within runs one call with a deadline.
func within[T any](ctx context.Context, limit time.Duration, call func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return call(ctx)
}
