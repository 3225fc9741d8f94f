package trends

import (
	"context"
	"log/slog"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/sim"
	"github.com/gpuyard/gpuyard/internal/testkit"
)

// BenchmarkFleet sums up 10,000 simulated GPUs measured every 5 s, a window in each iteration. The measurements are in
// the stream beforehand. The time includes the NATS server, which runs in this process.
func BenchmarkFleet(b *testing.B) {
	const (
		nodes          = 1250
		interval       = 5 * time.Second
		ticksPerWindow = int(time.Minute / interval)
	)
	conn := testkit.Bus(b)
	fleet := sim.NewFleet(sim.FleetConfig{Nodes: nodes, GPUs: 8})
	forgetIDs(b, conn)

	base := time.Now().Add(-24 * time.Hour).Truncate(time.Minute)
	for i := range ticksPerWindow*b.N + 1 {
		at := base.Add(time.Duration(i+1) * interval)
		require.NoError(b, conn.Publish(b.Context(), fleet.Tick(at, interval)...))
	}

	b.ResetTimer()
	before := cpuTime(b)
	stop := testkit.Go(b, func(ctx context.Context) error {
		return Run(ctx, Config{Bus: conn, Log: slog.New(slog.DiscardHandler)})
	})
	for published := 0; published < nodes*b.N; time.Sleep(50 * time.Millisecond) {
		state, err := conn.State(b.Context(), bus.Trends)
		require.NoError(b, err)
		published = int(state.Messages)
	}
	b.StopTimer()

	busy := cpuTime(b) - before
	b.ReportMetric(100*busy.Seconds()/time.Minute.Seconds()/float64(b.N), "%-of-a-core")

	// The service's heap is what stopping it frees.
	time.Sleep(15 * time.Second) // the server lets go of its cache
	running := heapMiB()
	stop()
	b.ReportMetric(running-heapMiB(), "service-heap-MiB")
}

func heapMiB() float64 {
	runtime.GC()
	runtime.GC()
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	return float64(memory.HeapAlloc) / (1 << 20)
}

// forgetIDs keeps the server's memory of recent event ids out of the heap that is measured.
func forgetIDs(b *testing.B, conn *bus.Bus) {
	for _, name := range []bus.Stream{bus.Measurements, bus.Trends} {
		stream, err := conn.JetStream().Stream(b.Context(), string(name))
		require.NoError(b, err)

		config := stream.CachedInfo().Config
		config.Duplicates = time.Second
		_, err = conn.JetStream().UpdateStream(b.Context(), config)
		require.NoError(b, err)
	}
}

func cpuTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	require.NoError(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
