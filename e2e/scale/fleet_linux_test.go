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

func setting(b *testing.B, name string, fallback int) int {
	value, err := strconv.Atoi(cmp.Or(os.Getenv(name), strconv.Itoa(fallback)))
	require.NoError(b, err, name)
	return value
}

func mean(readings []reading, of func(reading) float64) (sum float64) {
	for _, r := range readings {
		sum += of(r)
	}
	return sum / float64(len(readings))
}

func worstLag(r reading) float64 { return max(r.recorderLag, r.trendsLag) }

// BenchmarkFleetSustained holds 10,000 GPUs for ten minutes, and compares the last third of that with the middle one.
// GPUYARD_BENCH_GPUS and GPUYARD_BENCH_SECONDS change the two.
func BenchmarkFleetSustained(b *testing.B) {
	gpus, r := setting(b, "GPUYARD_BENCH_GPUS", 10_000), newRig(b)
	stop := r.load(gpus)
	readings := r.watch(time.Duration(setting(b, "GPUYARD_BENCH_SECONDS", 600)) * time.Second)
	planned, sent := r.metric("planner", "gpuyard_planner_gpus"), stop()
	testkit.AwaitValue(b, sent, r.database, "SELECT count(*) FROM gpuyard.gpu_samples")

	third := len(readings) / 3
	middle, last := readings[third:2*third], readings[2*third:]
	b.Logf("%d GPUs (%.0f of them planned for), %d device rows sent and stored", gpus, planned, sent)
	b.Logf("lag in seconds, middle third then last: recorder %.2f %.2f, trends %.2f %.2f; the worst reading %.2f",
		mean(middle, func(r reading) float64 { return r.recorderLag }), mean(last, func(r reading) float64 { return r.recorderLag }),
		mean(middle, func(r reading) float64 { return r.trendsLag }), mean(last, func(r reading) float64 { return r.trendsLag }),
		worstLag(slices.MaxFunc(readings, func(x, y reading) int { return cmp.Compare(worstLag(x), worstLag(y)) })))
	rollupLag := func(r reading) float64 { return r.rollupLag }
	b.Logf("the rollups' lag in seconds, middle third then last: %.0f %.0f", mean(middle, rollupLag), mean(last, rollupLag))
	for _, name := range slices.Sorted(maps.Keys(r.pids)) {
		memory := func(r reading) float64 { return r.mebibytes[name] }
		b.Logf("%-10s %.3f cores; %.0f then %.0f MiB", name, cores(readings, name), mean(middle, memory), mean(last, memory))
	}
	all := func(r reading) (sum float64) {
		for _, name := range services {
			sum += r.mebibytes[name]
		}
		return sum
	}
	b.ReportMetric(mean(last, worstLag)/mean(middle, worstLag), "lag-last/middle")
	b.ReportMetric(mean(last, all)/mean(middle, all), "memory-last/middle")
	r.reportDisk(float64(sent) * interval.Hours() / 24)
}

func cores(readings []reading, name string) float64 {
	first, last := readings[0], readings[len(readings)-1]
	return (last.cpuSeconds[name] - first.cpuSeconds[name]) / last.at.Sub(first.at).Seconds()
}

// reportDisk counts the tables that grow with each tick or window, with their indexes and ledgers.
func (r *rig) reportDisk(gpuDays float64) {
	stored := testkit.Value[float64](r.b, r.database, `SELECT sum(pg_total_relation_size(oid))::float8 FROM pg_class
		WHERE relnamespace = 'gpuyard_store'::regnamespace AND relkind = 'r' AND relispartition`)
	state, err := r.bus.State(r.b.Context(), bus.Measurements)
	require.NoError(r.b, err)
	r.b.ReportMetric(stored/gpuDays/(1<<20), "database-MiB/GPU-day")
	r.b.ReportMetric(float64(state.Bytes)/float64(state.Messages)/gpusPerNode, "stream-bytes/GPU-tick")
	r.b.ReportMetric(0, "ns/op")
}

// BenchmarkFleetLargest grows the fleet until the pipeline falls behind. A size holds if, over two windows of trends,
// the lag never passes three intervals, when a node would count as stale, and averages under one in the last quarter.
func BenchmarkFleetLargest(b *testing.B) {
	step := setting(b, "GPUYARD_BENCH_STEP", 20_000)
	for gpus, held := setting(b, "GPUYARD_BENCH_GPUS", 20_000), true; held && gpus <= 400_000; gpus += step {
		held = false
		b.Run(fmt.Sprint(gpus, "-GPUs"), func(b *testing.B) {
			r := newRig(b)
			stop := r.load(gpus)
			readings := r.watch(130 * time.Second)
			stop()
			ending := mean(readings[len(readings)*3/4:], worstLag)
			worst := worstLag(slices.MaxFunc(readings, func(x, y reading) int { return cmp.Compare(worstLag(x), worstLag(y)) }))
			held = ending < interval.Seconds() && worst < 3*interval.Seconds()
			b.Logf("held: %t; lag %.2f s at the end, %.2f s at worst", held, ending, worst)
			for _, name := range slices.Sorted(maps.Keys(r.pids)) {
				b.Logf("%-10s %.3f cores; %.0f MiB", name, cores(readings, name), readings[len(readings)-1].mebibytes[name])
			}
			b.ReportMetric(0, "ns/op")
		})
	}
}
