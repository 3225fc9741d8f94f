package recorder_test

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/sim"
	"github.com/gpuyard/gpuyard/internal/stack"
	"github.com/gpuyard/gpuyard/internal/testkit"
	"github.com/gpuyard/gpuyard/libs/events"
)

const (
	writers = 2
	million = 1_000_000
)

// BenchmarkDrain times a recorder on a backlog of a million device rows. It then
// empties the table and times a bare binary COPY of the same rows, already encoded, over as many connections.
func BenchmarkDrain(b *testing.B) {
	rig := newRig(b, million, false)
	var drained, copied time.Duration
	for b.Loop() {
		drained += rig.drain()
		copied += rig.bareCopy()
	}
	rig.report(drained)
	b.ReportMetric(float64(b.N*rig.rows)/copied.Seconds(), "bare-rows/s")
	b.ReportMetric(rig.bareCPU/float64(b.N), "bare-CPU-s/Mrow")
	b.ReportMetric(copied.Seconds()/drained.Seconds(), "x-bare")
}

// BenchmarkDrainTenfold shows that memory does not grow with the backlog.
func BenchmarkDrainTenfold(b *testing.B) { benchmarkAlone(b, newRig(b, 10*million, false)) }

// BenchmarkDrainWithOwners keeps the events' processes and allocations. Its figures are still per device row.
func BenchmarkDrainWithOwners(b *testing.B) { benchmarkAlone(b, newRig(b, million, true)) }

func benchmarkAlone(b *testing.B, rig *rig) {
	var drained time.Duration
	for b.Loop() {
		drained += rig.drain()
	}
	rig.report(drained)
}

// A rig is a backlog, and a PostgreSQL with its default settings, fsync included.
type rig struct {
	b        *testing.B
	rows     int
	nats     *testkit.NATSServer
	bus      *bus.Bus
	postgres *stack.Postgres
	url      string

	// CPU seconds, summed over the runs.
	recorderCPU float64
	natsCPU     float64
	postgresCPU float64
	bareCPU     float64

	peakMiB float64 // of the recorder
	bytes   float64 // of the tables after the last run
}

// newRig publishes a backlog of so many device rows, with or without their owners.
func newRig(b *testing.B, rows int, owners bool) *rig {
	postgres, err := stack.StartPostgres(b.Context(), stack.PostgresConfig{
		Dir:            filepath.Join(b.TempDir(), "postgres"),
		OwnerPassword:  rand.Text(),
		ReaderPassword: rand.Text(),
	})
	require.NoError(b, err)
	b.Cleanup(postgres.Stop)

	r := &rig{
		b:        b,
		rows:     rows,
		nats:     testkit.NATS(b),
		postgres: postgres,
		url:      postgres.URL(stack.Database),
	}
	r.bus = r.nats.Bus()
	limitStream(b, r.bus, -1)

	fleet := sim.NewFleet(sim.FleetConfig{Nodes: benchNodes, GPUs: gpus})
	start := time.Now().Truncate(time.Hour).Add(-2 * time.Hour)
	for tick := range rows / benchNodes / gpus {
		batch := measurements(fleet, start, tick)
		for _, e := range batch {
			if !owners {
				removeOwners(e.(*events.Measurement))
			}
		}
		require.NoError(b, r.bus.Publish(b.Context(), batch...))
	}
	return r
}

func removeOwners(m *events.Measurement) {
	m.Processes = []events.Process{}
	m.Workloads = nil
	for i := range m.Devices {
		m.Devices[i].Allocations = []events.Allocation{}
	}
}

// drain has a recorder store the backlog in an empty database, and returns how long that took.
func (r *rig) drain() time.Duration {
	b := r.b
	testkit.Exec(b, r.url, `DROP SCHEMA IF EXISTS gpuyard, gpuyard_store CASCADE`)
	testkit.Output(b, "db", "migrate", "--database-url", r.url)
	require.NoError(b, r.bus.Rewind(b.Context(), bus.Measurements, bus.RecorderConsumer))
	testkit.Exec(b, r.postgres.SuperuserURL(), `CHECKPOINT`)

	natsCPU := testkit.CPUSeconds(b, os.Getpid(), false)
	postgresCPU := testkit.CPUSeconds(b, r.postgres.PID(), true)
	recorder := startRecorder(b, r.nats.URL, r.url, "--writers", strconv.Itoa(writers))
	r.awaitDrained(recorder)
	took := r.readingTime()

	r.natsCPU += testkit.CPUSeconds(b, os.Getpid(), false) - natsCPU
	r.postgresCPU += testkit.CPUSeconds(b, r.postgres.PID(), true) - postgresCPU
	r.recorderCPU += testkit.CPUSeconds(b, recorder.Cmd.Process.Pid, false)
	r.peakMiB = max(r.peakMiB, peakMiB(b, recorder.Cmd.Process.Pid))
	require.Zero(b, recorder.Stop())

	require.Equal(b, r.rows, testkit.Value[int](b, r.url, `SELECT count(*) FROM gpuyard.gpu_samples`))
	r.bytes = testkit.Value[float64](b, r.url, `SELECT sum(pg_total_relation_size(oid))::float8 FROM pg_class
		WHERE relnamespace = 'gpuyard_store'::regnamespace AND relkind = 'r'`)
	return took
}

// readingTime runs from the making of the recorder's consumer to its last acknowledgement.
func (r *rig) readingTime() time.Duration {
	consumer, err := r.bus.JetStream().Consumer(r.b.Context(), string(bus.Measurements), bus.RecorderConsumer)
	require.NoError(r.b, err)
	return consumer.CachedInfo().AckFloor.Last.Sub(consumer.CachedInfo().Created)
}

// awaitDrained has no deadline, since a large backlog takes minutes.
func (r *rig) awaitDrained(recorder *testkit.Process) {
	for {
		time.Sleep(200 * time.Millisecond)
		state, err := r.bus.State(r.b.Context(), bus.Measurements)
		require.NoError(r.b, err)
		require.False(r.b, recorder.Ended())
		if state.Unrecorded == 0 {
			return
		}
	}
}

// bareCopy reads the stored rows out, empties their table, and times copying them back in.
func (r *rig) bareCopy() time.Duration {
	const table = "gpuyard_store.gpu_samples_live"
	b := r.b
	ctx := r.b.Context()

	var conns [writers]*pgconn.PgConn
	var shares [writers]bytes.Buffer
	for i := range conns {
		conn, err := pgconn.Connect(ctx, r.url)
		require.NoError(b, err)
		defer conn.Close(ctx)
		conns[i] = conn

		const copyShare = `COPY (SELECT * FROM %s WHERE abs(device %% %d) = %d ORDER BY time) TO STDOUT (FORMAT binary)`
		_, err = conn.CopyTo(ctx, &shares[i], fmt.Sprintf(copyShare, table, writers, i))
		require.NoError(b, err)
	}
	testkit.Exec(b, r.url, `TRUNCATE `+table)
	testkit.Exec(b, r.postgres.SuperuserURL(), `CHECKPOINT`)

	cpu := func() float64 {
		return testkit.CPUSeconds(b, os.Getpid(), false) + testkit.CPUSeconds(b, r.postgres.PID(), true)
	}
	before := cpu()
	started := time.Now()
	var copies errgroup.Group
	for i, conn := range conns {
		copies.Go(func() error {
			_, err := conn.CopyFrom(ctx, &shares[i], `COPY `+table+` FROM STDIN (FORMAT binary)`)
			return err
		})
	}
	require.NoError(b, copies.Wait())
	took := time.Since(started)

	r.bareCPU += cpu() - before
	require.Equal(b, r.rows, testkit.Value[int](b, r.url, `SELECT count(*) FROM `+table))
	return took
}

func (r *rig) report(drained time.Duration) {
	b := r.b
	millions := float64(r.b.N*r.rows) / million
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(millions*million/drained.Seconds(), "rows/s")
	b.ReportMetric((r.recorderCPU+r.natsCPU+r.postgresCPU)/millions, "CPU-s/Mrow")
	b.ReportMetric(r.recorderCPU/millions, "recorder-s/Mrow")
	b.ReportMetric(r.natsCPU/millions, "nats-s/Mrow")
	b.ReportMetric(r.postgresCPU/millions, "postgres-s/Mrow")
	b.ReportMetric(r.bytes/float64(r.rows), "B/row")
	b.ReportMetric(r.peakMiB, "peak-MiB")
}

// peakMiB is the most memory that a process has had resident.
func peakMiB(b *testing.B, pid int) float64 {
	process, err := procfs.NewProc(pid)
	require.NoError(b, err)
	status, err := process.NewStatus()
	require.NoError(b, err)
	return float64(status.VmHWM) / (1 << 20)
}
