package storage

import (
	"context"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/stack"
	"github.com/gpuyard/gpuyard/internal/testkit"
	"github.com/gpuyard/gpuyard/libs/events"
)

// A site is a NATS server and a PostgreSQL with its default settings, and one build of gpuyard to run on them.
type site struct {
	b        *testing.B
	binary   string
	natsURL  string
	bus      *bus.Bus
	postgres *stack.Postgres
	url      string
}

// firstRelease returns the path of its binary.
func firstRelease(b *testing.B) string {
	path := os.Getenv("GPUYARD_BENCH_RELEASE")
	_, missing := exec.LookPath(path)
	testkit.Need(b, "a binary of the first release in GPUYARD_BENCH_RELEASE", missing)
	return path
}

func newSite(b *testing.B, binary string) *site {
	postgres := testkit.DurablePostgres(b)

	nats := testkit.NATS(b)
	s := &site{b: b, binary: binary, natsURL: nats.URL, bus: nats.Bus(), postgres: postgres, url: postgres.URL(stack.Database)}
	s.run("db", "migrate")

	stream, err := s.bus.JetStream().Stream(b.Context(), string(bus.Measurements))
	require.NoError(b, err)
	config := stream.CachedInfo().Config
	config.MaxBytes = -1
	_, err = s.bus.JetStream().UpdateStream(b.Context(), config)
	require.NoError(b, err)
	return s
}

func (s *site) start(args ...string) *testkit.Process {
	settings := []string{"GPUYARD_NATS_URL=" + s.natsURL, "GPUYARD_DATABASE_URL=" + s.url, "GPUYARD_KEEP_SAMPLES=60d"}
	cmd := testkit.Command(s.b, append(settings, args...)...)
	cmd.Path = s.binary
	return testkit.StartCommand(s.b, cmd)
}

func (s *site) run(args ...string) *os.ProcessState {
	process := s.start(args...)
	s.await(process.Ended)
	require.Zero(s.b, process.Wait(), process.Stderr())
	return process.Cmd.ProcessState
}

// await has no deadline, since a large backlog takes minutes.
func (s *site) await(done func() bool) {
	for !done() {
		time.Sleep(500 * time.Millisecond)
	}
}

// publish returns the number of GPUs' ticks that it has sent.
func (s *site) publish(all measurements) (ticks int) {
	var batch []events.Event
	for m := range all {
		ticks += len(m.Devices)
		if batch = append(batch, m); len(batch) == 500 {
			require.NoError(s.b, s.bus.Publish(s.b.Context(), batch...))
			batch = batch[:0]
		}
	}
	require.NoError(s.b, s.bus.Publish(s.b.Context(), batch...))
	return ticks
}

func (s *site) state(stream bus.Stream) bus.StreamState {
	state, err := s.bus.State(s.b.Context(), stream)
	require.NoError(s.b, err)
	return state
}

// makeTrends runs the trends service until it has been silent for a while.
func (s *site) makeTrends() {
	trends := s.start("trends")
	var before uint64
	s.await(func() bool {
		time.Sleep(5 * time.Second)
		now := s.state(bus.Trends).LastSequence
		quiet := now > 0 && now == before
		before = now
		return quiet
	})
	require.Zero(s.b, trends.Stop())
}

// drain starts a recorder, and returns it once it has stored all that the streams hold.
func (s *site) drain() *testkit.Process {
	recorder := s.start("recorder")
	s.await(func() bool {
		require.False(s.b, recorder.Ended(), recorder.Stderr())
		return s.state(bus.Measurements).Unrecorded+s.state(bus.Trends).Unrecorded == 0
	})
	return recorder
}

// record stores and rolls up all that the streams hold.
func (s *site) record() {
	recorder := s.drain()
	s.await(func() bool {
		return testkit.Value[bool](s.b, s.url, `SELECT NOT EXISTS (SELECT FROM gpuyard_store.dirty_hours)`)
	})
	require.Zero(s.b, recorder.Stop())
	require.Zero(s.b, testkit.Value[int](s.b, s.url, `SELECT count(*) FROM gpuyard.dead_letters`))
}

// bytes is the size of all of gpuyard's tables, with their indexes.
func (s *site) bytes() float64 {
	const tables = ` FROM pg_class WHERE relnamespace = 'gpuyard_store'::regnamespace AND relkind = 'r'`
	s.b.Log("KiB of rows + indexes:", testkit.Value[string](s.b, s.url, `SELECT array_to_string(ARRAY(
		SELECT format('%s %s + %s', relname, pg_table_size(oid) / 1024, pg_indexes_size(oid) / 1024)`+tables+`
		ORDER BY pg_total_relation_size(oid) DESC LIMIT 10), ', ')`))
	return testkit.Value[float64](s.b, s.url, `SELECT sum(pg_total_relation_size(oid))::float8`+tables)
}

func (s *site) postgresCPU() float64 { return testkit.CPUSeconds(s.b, s.postgres.PID(), true) }

func (s *site) connect() *pgx.Conn {
	conn, err := pgx.Connect(s.b.Context(), s.url)
	require.NoError(s.b, err)
	s.b.Cleanup(func() { _ = conn.Close(context.Background()) })
	return conn
}

// cost returns the least CPU time, in milliseconds, that one server process takes to plan and run a query in some tries.
func (s *site) cost(query string, tries int) (least float64) {
	conn := s.connect()
	_, err := conn.Exec(s.b.Context(), `SET max_parallel_workers_per_gather = 0`)
	require.NoError(s.b, err)

	backend, err := procfs.NewProc(int(conn.PgConn().PID()))
	require.NoError(s.b, err)
	cpu := func() float64 {
		time.Sleep(10 * time.Millisecond) // the kernel counts a process's time when it stops running
		stat, err := backend.Schedstat()
		require.NoError(s.b, err)
		return float64(stat.RunningNanoseconds) / 1e6
	}

	for try := range tries {
		before := cpu()
		result := conn.PgConn().ExecParams(s.b.Context(), query, nil, nil, nil, nil).Read()
		require.NoError(s.b, result.Err, query)
		require.NotEmpty(s.b, result.Rows, query)

		if took := cpu() - before; try == 0 || took < least {
			least = took
		}
	}
	return least
}
