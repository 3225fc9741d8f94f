package recorder_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/sim"
	"github.com/gpuyard/gpuyard/internal/stack"
	"github.com/gpuyard/gpuyard/internal/testkit"
)

// These tests follow docs/backup.md.

func run(t *testing.T, name string, args ...string) {
	t.Helper()
	output, err := exec.CommandContext(t.Context(), name, args...).CombinedOutput()
	require.NoError(t, err, "%s", output)
}

func postgresTool(t *testing.T, name string) string {
	dir, err := stack.FindPostgres(0)
	require.NoError(t, err)
	return filepath.Join(dir, name)
}

// publishNode publishes ten ticks of a simulated node, which are 80 device rows.
func publishNode(t *testing.T, b *bus.Bus, name string, start time.Time) {
	fleet := sim.NewFleet(sim.FleetConfig{Nodes: 1, GPUs: gpus, Name: name})
	for tick := range 10 {
		require.NoError(t, b.Publish(t.Context(), measurements(fleet, start, tick)...))
	}
}

const countKept = `SELECT count(*) FROM gpuyard.gpu_samples WHERE node LIKE 'kept-%'`

func TestARestoredDatabaseIsRefilledFromTheStreams(t *testing.T) {
	t.Parallel()
	nats := testkit.NATS(t)
	postgres := testkit.Postgres(t)
	b := nats.Bus()
	url := postgres.URL(stack.Database)
	dump := filepath.Join(t.TempDir(), "gpuyard.dump")
	start := time.Now().Add(-time.Hour)
	recorder := startRecorder(t, nats.URL, url)

	publishNode(t, b, "kept-before", start.AddDate(0, 0, -2))
	awaitDrained(t, b)
	stream, err := b.JetStream().Stream(t.Context(), string(bus.Measurements))
	require.NoError(t, err)
	require.NoError(t, stream.Purge(t.Context()), "so that only the dump has them")

	run(t, postgresTool(t, "pg_dump"), "--format=custom", "--file="+dump, url)
	publishNode(t, b, "kept-after", start)
	awaitDrained(t, b)

	// The recorder keeps running, with all that it remembers of the old database.
	testkit.Exec(t, postgres.SuperuserURL(), `CREATE DATABASE restored OWNER gpuyard`)
	run(t, postgresTool(t, "pg_restore"), "--no-owner", "--exit-on-error", "--dbname="+postgres.URL("restored"), dump)
	require.Equal(t, 80, testkit.Value[int](t, postgres.URL("restored"), countKept))
	testkit.Exec(t, postgres.SuperuserURL(), `DROP DATABASE gpuyard WITH (FORCE)`)
	testkit.Exec(t, postgres.SuperuserURL(), `ALTER DATABASE restored RENAME TO gpuyard`)

	recorder.AwaitText("reading the stream again")
	testkit.AwaitValue(t, 160, postgres.ReaderURL(stack.Database), countKept)
	requireOnce(t, url, 160, "gpu_samples", "time, gpu_id")
	require.Equal(t, 160, testkit.Value[int](t, url, `SELECT sum(samples) FROM gpuyard.gpu_hourly`))
}

func TestRestoredStreamsDeliverWhatWasNotRecordedAndDoubleNothing(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	url := testkit.Database(t)
	start := time.Now().Add(-time.Hour)
	serve := func(name string) (*stack.NATS, string) {
		server, err := stack.StartNATS(stack.NATSConfig{Dir: filepath.Join(dir, name)})
		require.NoError(t, err)
		t.Cleanup(server.Stop)
		return server, "nats://" + server.Address()
	}

	server, natsURL := serve("live")
	publishNode(t, testkit.Connect(t, natsURL), "kept-recorded", start)
	publishNode(t, testkit.Connect(t, natsURL), "kept-waiting", start)
	server.Stop()
	require.NoError(t, os.CopyFS(filepath.Join(dir, "copy"), os.DirFS(filepath.Join(dir, "live"))))
	require.NoError(t, os.RemoveAll(filepath.Join(dir, "live")))

	// The database is ahead of the copy for one node, and behind it for the other.
	server, natsURL = serve("live")
	recorder := startRecorder(t, natsURL, url)
	publishNode(t, testkit.Connect(t, natsURL), "kept-recorded", start)
	testkit.AwaitValue(t, 80, url, countKept)
	recorder.Stop()
	server.Stop()

	_, natsURL = serve("copy")
	startRecorder(t, natsURL, url)
	awaitDrained(t, testkit.Connect(t, natsURL))
	requireOnce(t, url, 160, "gpu_samples", "time, gpu_id")
}

func TestADataFolderOpensWholeFromATarballInAnotherPlace(t *testing.T) {
	t.Parallel()
	up := func(dir string) (process *testkit.Process, b *bus.Bus, url string) {
		d := testkit.Up(t, dir, "--source", "sim")
		return d.Process, testkit.Connect(t, d.NATSURL), d.DatabaseURL
	}
	old := filepath.Join(t.TempDir(), "old")
	restored := t.TempDir()
	tarball := filepath.Join(t.TempDir(), "gpuyard.tar")
	start := time.Now().Add(-time.Hour)

	first, b, url := up(old)
	publishNode(t, b, "kept-before", start)
	testkit.AwaitValue(t, 80, url, countKept)
	secrets, err := os.ReadFile(filepath.Join(old, "secrets.json"))
	require.NoError(t, err)

	require.Zero(t, first.Stop())
	run(t, "tar", "-C", old, "-cpf", tarball, ".")
	require.NoError(t, os.RemoveAll(old))

	run(t, "tar", "-C", restored, "-xpf", tarball)
	_, b, url = up(restored)
	require.Equal(t, 80, testkit.Value[int](t, url, countKept))
	stream, err := b.JetStream().Stream(t.Context(), string(bus.Measurements))
	require.NoError(t, err)
	_, err = stream.GetLastMsgForSubject(t.Context(), "gpuyard.v1.measurement.kept-before")
	require.NoError(t, err)

	kept, err := os.ReadFile(filepath.Join(restored, "secrets.json"))
	require.NoError(t, err)
	require.True(t, string(secrets) == string(kept), "joined machines keep their credentials")

	publishNode(t, b, "kept-after", start)
	testkit.AwaitValue(t, 160, url, countKept)
}
