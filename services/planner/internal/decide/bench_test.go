package decide

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"testing"
	"time"

	"github.com/gpuyard/gpuyard/libs/events"
)

const (
	benchGPUsPerNode  = 8
	benchSeriesPerGPU = 5 // the GPU's own, and then one for each of four workloads
)

// benchFleet has bursty workloads with full histories. A third of its GPUs are crowded.
type benchFleet struct {
	*Fleet
	trends []*events.Trend // one for each node, reused for every window
	now    time.Time
	random *rand.Rand
}

func newBenchFleet(gpus int, settings Settings) *benchFleet {
	f := &benchFleet{
		Fleet:  NewFleet(settings),
		now:    time.Unix(1_800_000_000, 0),
		random: rand.New(rand.NewPCG(1, 2)),
	}

	for g := range gpus {
		node := g / benchGPUsPerNode
		if node == len(f.trends) {
			f.trends = append(f.trends, &events.Trend{Node: fmt.Sprint("node-", node), WindowMS: 60_000})
		}

		trend := f.trends[node]
		for w := range benchSeriesPerGPU {
			series := events.TrendSeries{
				GPUID:            fmt.Sprint(trend.Node, "/GPU-", g),
				Coverage:         1,
				MeanPercent:      new(0.0),
				MemoryUsedBytes:  new(int64(40 * gib)),
				MemoryTotalBytes: new(gpuBytes),
			}
			if w > 0 {
				series.Workload = new(fmt.Sprint("docker:team/job-", g, "-", w))
				series.MemoryUsedBytes = new(int64(10 * gib))
			}
			trend.Series = append(trend.Series, series)
		}
	}

	for range f.settings.HistoryWindowSize {
		f.observeWindow()
	}
	return f
}

// observeWindow draws a load for each workload, up to 10%, 35% or 60% by its GPU, and shows the fleet the trends.
func (f *benchFleet) observeWindow() {
	f.now = f.now.Add(time.Minute)
	for _, trend := range f.trends {
		for i, series := range trend.Series {
			if series.Workload == nil {
				*series.MeanPercent = 0
				continue
			}

			g := i / benchSeriesPerGPU
			maxPercent := 10 + g%3*25
			*series.MeanPercent = f.random.Float64() * float64(maxPercent)
			*trend.Series[g*benchSeriesPerGPU].MeanPercent += *series.MeanPercent
		}
		trend.TimeUnixUS = f.now.UnixMicro()
		f.Observe(trend)
	}
}

// round takes in a window's trends and plans, and returns how long that took.
func (f *benchFleet) round(b *testing.B, wantMoves int) time.Duration {
	began := time.Now()
	f.observeWindow()
	if moves := f.Plan(Round{Now: f.now}).Moves; len(moves) != wantMoves {
		b.Fatalf("the round made %d moves, and so did not do all its work", len(moves))
	}
	return time.Since(began)
}

// BenchmarkRound times 10,000 GPUs with 40,000 workloads against a tenth of that fleet.
func BenchmarkRound(b *testing.B) { benchmarkRounds(b, Defaults(), Defaults().MaxFleetMigrations) }

// BenchmarkConsolidation tries to empty every GPU. It finds no room, so the limit on moves never cuts a round short.
func BenchmarkConsolidation(b *testing.B) {
	settings := Defaults()
	settings.Consolidate = true
	settings.UnderutilizationThreshold = 0.79
	settings.MinGain = 1
	settings.MemoryHeadroom = 0.4
	benchmarkRounds(b, settings, 0)
}

func benchmarkRounds(b *testing.B, settings Settings, wantMoves int) {
	small := newBenchFleet(1000, settings)
	large := newBenchFleet(10_000, settings)

	var smallTime, largeTime time.Duration
	for b.Loop() {
		for range 10 {
			smallTime += small.round(b, wantMoves) / 10
		}
		largeTime += large.round(b, wantMoves)
	}

	runtime.GC()
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	runtime.KeepAlive([]*benchFleet{small, large})

	b.ReportMetric(float64(largeTime.Milliseconds())/float64(b.N), "ms/round")
	b.ReportMetric(largeTime.Seconds()/float64(b.N)/60, "windows/round")
	b.ReportMetric(float64(largeTime)/float64(smallTime), "x-tenth-fleet")
	b.ReportMetric(float64(memory.HeapAlloc)/mib, "heap-MiB")
}
