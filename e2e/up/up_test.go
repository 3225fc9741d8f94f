package up

import (
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/testkit"
	"github.com/gpuyard/gpuyard/libs/events"
)

func TestMain(m *testing.M) { testkit.Main(m) }

func postmaster(t *testing.T, dir string) int {
	content, err := os.ReadFile(filepath.Join(dir, "postgres/data/postmaster.pid"))
	require.NoError(t, err)
	pid, err := strconv.Atoi(strings.Fields(string(content))[0])
	require.NoError(t, err)
	return pid
}

func TestUpRecordsShowsAndRecoversItsFolder(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	first := testkit.Up(t, dir, "--source", "sim", "--interval", "200ms")
	info, err := os.Stat(filepath.Join(dir, "env"))
	require.NoError(t, err)
	require.Equal(t, os.FileMode(0o600), info.Mode().Perm())
	loaded, err := exec.Command("sh", "-c", `. "$0"; echo "$GPUYARD_NATS_URL $GPUYARD_DATABASE_URL $GPUYARD_CONSOLE_URL"`, filepath.Join(dir, "env")).Output()
	require.NoError(t, err)
	require.Equal(t, []string{first.NATSURL, first.DatabaseURL, first.ConsoleURL}, strings.Fields(string(loaded)), "a shell can load the file")
	testkit.AwaitValue(t, true, first.DatabaseURL, "SELECT count(*) > 16 AND bool_and(simulated) FROM gpuyard.gpu_samples")

	require.JSONEq(t, `{"gpus": 16, "unknown": null, "ids": ["a"]}`,
		testkit.Output(t, first.Env, "sql", "--json", "SELECT count(*) AS gpus, NULL AS unknown, ARRAY['a'] AS ids FROM gpuyard.gpus"))
	_, refusal, exitCode := testkit.Run(t, first.Env, "sql", "DELETE FROM gpuyard.dead_letters")
	require.Equal(t, 1, exitCode)
	require.Contains(t, refusal, "only reads")
	e, err := events.Unmarshal([]byte(testkit.Output(t, first.Env, "tail", "--type", "measurement", "--node", "sim-2", "-n", "1", "--json")), "application/json")
	require.NoError(t, err)
	require.Equal(t, "sim-2", e.(*events.Measurement).Node)
	require.Contains(t, testkit.Output(t, first.Env, "tail", "--since", "1h", "--until", "now"), "simulated  sim-4")
	status := testkit.Output(t, first.Env, "status")
	require.Regexp(t, `recorder +ok(.|\n)*GPUs: 16 \(16 simulated`, status)
	for _, address := range []string{first.NATSURL, first.DatabaseURL} {
		parsed, err := url.Parse(address)
		require.NoError(t, err)
		password, _ := parsed.User.Password()
		require.NotContains(t, status+first.Stdout()+first.Stderr(), password)
	}
	_, refusal, _ = testkit.Run(t, "up", "--dir", dir)
	require.Contains(t, refusal, "another `gpuyard up` is running")

	newest := "SELECT max(time)::text FROM gpuyard.gpu_samples"
	before := testkit.Value[string](t, first.DatabaseURL, newest)
	require.NoError(t, syscall.Kill(postmaster(t, dir), syscall.SIGKILL))
	first.AwaitText("starting it again")
	testkit.AwaitValue(t, true, first.DatabaseURL, "SELECT max(time) > $1::text::timestamptz + interval '1s' FROM gpuyard.gpu_samples", before)

	count := "SELECT count(*) FROM gpuyard.gpu_samples WHERE time < $1::text::timestamptz"
	stored := testkit.Value[int](t, first.DatabaseURL, count, before)
	first.Kill()
	again := testkit.AwaitUp(t, testkit.Start(t, "GPUYARD_NATS_URL="+first.NATSURL, "GPUYARD_DATABASE_URL="+first.DatabaseURL,
		"GPUYARD_CONSOLE_URL="+first.ConsoleURL, "up", "--dir", dir, "--source", "sim"), dir)
	require.GreaterOrEqual(t, testkit.Value[int](t, again.DatabaseURL, count, before), stored)
	require.Zero(t, testkit.Value[int](t, again.DatabaseURL, "SELECT count(*) - count(DISTINCT (time, gpu_id)) FROM gpuyard.gpu_samples"))

	again.Signal(syscall.SIGINT)
	require.Zero(t, again.Wait())
	require.NoFileExists(t, filepath.Join(dir, "postgres/data/postmaster.pid"))
	status, _, exitCode = testkit.Run(t, again.Env, "status")
	require.Equal(t, 1, exitCode)
	require.Regexp(t, `nats +down(.|\n)*database +down`, status)
}

func TestUpUsesAGivenDatabase(t *testing.T) {
	t.Parallel()
	dir, database := t.TempDir(), testkit.Database(t)
	require.Equal(t, database, testkit.Up(t, dir, "--source", "sim", "--database-url", database).DatabaseURL)
	testkit.AwaitValue(t, 16, database, "SELECT count(*) FROM gpuyard.gpus")
	require.NoDirExists(t, filepath.Join(dir, "postgres"))
}

func TestUpAsAnOrdinaryUserSimulatesNothingUnasked(t *testing.T) {
	t.Parallel()
	dir, err := os.MkdirTemp("", "gpuyard-user-")
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, os.RemoveAll(dir)) })
	cmd := testkit.Command(t, "up", "--dir", dir, "--sysfs-root", dir)
	if os.Geteuid() == 0 {
		program, err := os.ReadFile(cmd.Path) // the checkout may be closed to others
		require.NoError(t, err)
		cmd.Path, cmd.Dir = filepath.Join(dir, "gpuyard"), dir
		syscall.ForkLock.RLock() // a child forked meanwhile would hold the file open for writing
		err = os.WriteFile(cmd.Path, program, 0o755)
		syscall.ForkLock.RUnlock()
		require.NoError(t, err)
		require.NoError(t, os.Chown(dir, 65534, 65534))
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: 65534, Gid: 65534}
	}
	d := testkit.AwaitUp(t, testkit.StartCommand(t, cmd), dir)
	require.Zero(t, testkit.Value[int](t, d.DatabaseURL, "SELECT count(*) FROM gpuyard.gpus WHERE simulated"))
	require.NotContains(t, d.Stdout(), "is running, and every row")
	require.Zero(t, d.Stop())
}
