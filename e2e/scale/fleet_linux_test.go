package scale

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

// BenchmarkFleetSustained runs 10,000 GPUs for ten minutes, and compares the last third of that time with the middle
// third. GPUYARD_BENCH_GPUS and GPUYARD_BENCH_SECONDS change the size and the time.
func BenchmarkFleetSustained(b *testing.B) {
	gpus := setting(b, "GPUYARD_BENCH_GPUS", 10_000)
	span := time.Duration(setting(b, "GPUYARD_BENCH_SECONDS", 600)) * time.Second

	p := startPipeline(b)
	stopLoad := p.startLoad(gpus)
	snapshots := p.watch(span)
	planned := p.metric("planner", "gpuyard_planner_gpus")
	sent := stopLoad()

	testkit.AwaitValue(b, sent, p.databaseURL, "SELECT count(*) FROM gpuyard.gpu_samples")
	b.Logf("%d GPUs (%.0f of them planned for), %d device rows sent and stored", gpus, planned, sent)

	keptUp(b, snapshots)

	third := len(snapshots) / 3
	middle := snapshots[third : 2*third]
	last := snapshots[2*third:]

	recorderLag := func(s snapshot) float64 { return s.recorderLag }
	trendsLag := func(s snapshot) float64 { return s.trendsLag }
	rollupLag := func(s snapshot) float64 { return s.rollupLag }
	b.Logf("lag in seconds, middle third then last: recorder %.2f %.2f, trends %.2f %.2f; the worst reading %.2f",
		mean(middle, recorderLag), mean(last, recorderLag), mean(middle, trendsLag), mean(last, trendsLag), peakLag(snapshots))
	b.Logf("the rollups' lag in seconds, middle third then last: %.0f %.0f", mean(middle, rollupLag), mean(last, rollupLag))

	for _, name := range slices.Sorted(maps.Keys(p.pids)) {
		memory := func(s snapshot) float64 { return s.mebibytes[name] }
		b.Logf("%-10s %.3f cores; %.0f then %.0f MiB", name, cores(snapshots, name), mean(middle, memory), mean(last, memory))
	}

	b.ReportMetric(mean(last, snapshot.worstLag)/mean(middle, snapshot.worstLag), "lag-last/middle")
	b.ReportMetric(mean(last, snapshot.servicesMebibytes)/mean(middle, snapshot.servicesMebibytes), "memory-last/middle")

	stream, err := p.bus.State(b.Context(), bus.Measurements)
	require.NoError(b, err)
	b.ReportMetric(float64(stream.Bytes)/float64(stream.Messages)/gpusPerNode, "stream-bytes/GPU-tick")
	b.ReportMetric(0, "ns/op")
}

// BenchmarkFleetLargest grows the fleet until the pipeline falls behind. GPUYARD_BENCH_GPUS sets the first size, and
// GPUYARD_BENCH_STEP how much it grows each time.
func BenchmarkFleetLargest(b *testing.B) {
	const maxGPUs = 400_000
	step := setting(b, "GPUYARD_BENCH_STEP", 20_000)

	for gpus := setting(b, "GPUYARD_BENCH_GPUS", 20_000); gpus <= maxGPUs; gpus += step {
		held := false
		b.Run(fmt.Sprint(gpus, "-GPUs"), func(b *testing.B) { held = holds(b, gpus) })
		if !held {
			return
		}
	}
}

// keptUp reports whether the lag never reached three intervals, at which a node counts as stale, and averaged under one
// in the last quarter.
func keptUp(b *testing.B, snapshots []snapshot) bool {
	lastQuarter := snapshots[len(snapshots)*3/4:]
	finalLag := mean(lastQuarter, snapshot.worstLag)
	peak := peakLag(snapshots)
	held := finalLag < interval.Seconds() && peak < 3*interval.Seconds()
	b.Logf("held: %t; lag %.2f s at the end, %.2f s at worst", held, finalLag, peak)
	return held
}

// holds runs a fleet for two windows of trends, and reports whether the pipeline kept up.
func holds(b *testing.B, gpus int) bool {
	p := startPipeline(b)
	stopLoad := p.startLoad(gpus)
	snapshots := p.watch(130 * time.Second)
	stopLoad()
	held := keptUp(b, snapshots)

	last := snapshots[len(snapshots)-1]
	for _, name := range slices.Sorted(maps.Keys(p.pids)) {
		b.Logf("%-10s %.3f cores; %.0f MiB", name, cores(snapshots, name), last.mebibytes[name])
	}

	b.ReportMetric(0, "ns/op")
	return held
}

// setting returns the number in an environment variable, or fallback if that is not set.
func setting(b *testing.B, name string, fallback int) int {
	value, err := strconv.Atoi(cmp.Or(os.Getenv(name), strconv.Itoa(fallback)))
	require.NoError(b, err, name)
	return value
}

// mean averages one value of the snapshots.
func mean(snapshots []snapshot, value func(snapshot) float64) float64 {
	var sum float64
	for _, s := range snapshots {
		sum += value(s)
	}
	return sum / float64(len(snapshots))
}

// peakLag returns the worst lag in any of the snapshots.
func peakLag(snapshots []snapshot) float64 {
	peak := snapshots[0].worstLag()
	for _, s := range snapshots {
		peak = max(peak, s.worstLag())
	}
	return peak
}

// cores returns how many cores a process used on average, from the first snapshot to the last.
func cores(snapshots []snapshot, process string) float64 {
	first := snapshots[0]
	last := snapshots[len(snapshots)-1]
	return (last.cpuSeconds[process] - first.cpuSeconds[process]) / last.at.Sub(first.at).Seconds()
}
