package recorder_test

import (
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/sim"
	"github.com/gpuyard/gpuyard/internal/stack"
	"github.com/gpuyard/gpuyard/internal/testkit"
)

const (
	writers = 2
	million = 1_000_000
)

// BenchmarkDrain times a recorder on a backlog of a million ticks of simulated GPUs, with their owners.
func BenchmarkDrain(b *testing.B) { benchmarkDrain(b, newRig(b, million)) }

// BenchmarkDrainTenfold shows that memory does not grow with the backlog.
func BenchmarkDrainTenfold(b *testing.B) { benchmarkDrain(b, newRig(b, 10*million)) }

func benchmarkDrain(b *testing.B, rig *rig) {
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

	peakMiB float64 // of the recorder
}

// newRig publishes a backlog of so many device rows.
func newRig(b *testing.B, rows int) *rig {
	postgres := testkit.DurablePostgres(b)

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
		require.NoError(b, r.bus.Publish(b.Context(), measurements(fleet, start, tick)...))
	}
	return r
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

func (r *rig) report(drained time.Duration) {
	b := r.b
	millions := float64(r.b.N*r.rows) / million
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(millions*million/drained.Seconds(), "rows/s")
	b.ReportMetric((r.recorderCPU+r.natsCPU+r.postgresCPU)/millions, "CPU-s/Mrow")
	b.ReportMetric(r.recorderCPU/millions, "recorder-s/Mrow")
	b.ReportMetric(r.natsCPU/millions, "nats-s/Mrow")
	b.ReportMetric(r.postgresCPU/millions, "postgres-s/Mrow")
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
