package decide

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"testing"
	"time"

	"github.com/gpuyard/gpuyard/libs/events"
)

// benchFleet has eight GPUs a node, four bursty workloads a GPU, and full histories. A third of the GPUs are crowded.
type benchFleet struct {
	*Fleet
	trends []*events.Trend
	now    time.Time
	random *rand.Rand
}

func newBenchFleet(gpus int) *benchFleet {
	f := &benchFleet{Fleet: NewFleet(Defaults()), now: time.Unix(1_800_000_000, 0), random: rand.New(rand.NewPCG(1, 2))}
	for g := range gpus {
		if g%8 == 0 {
			f.trends = append(f.trends, &events.Trend{Node: fmt.Sprint("node-", g/8), WindowMS: 60_000})
		}
		t := f.trends[g/8]
		for w := range 5 {
			s := events.TrendSeries{
				GPUID: fmt.Sprint(t.Node, "/GPU-", g), Coverage: 1, MeanPercent: new(0.0),
				MemoryUsedBytes: new(int64(40 * gib)), MemoryTotalBytes: new(int64(80 * gib)),
			}
			if w > 0 {
				s.Workload, s.MemoryUsedBytes = new(fmt.Sprint("docker:team/job-", g, "-", w)), new(int64(10*gib))
			}
			t.Series = append(t.Series, s)
		}
	}
	for range f.settings.HistoryWindowSize {
		f.observeWindow()
	}
	return f
}

func (f *benchFleet) observeWindow() {
	f.now = f.now.Add(time.Minute)
	for _, t := range f.trends {
		for i, s := range t.Series {
			if *s.MeanPercent = 0; s.Workload != nil {
				*s.MeanPercent = f.random.Float64() * float64(10+i/5%3*25)
				*t.Series[i-i%5].MeanPercent += *s.MeanPercent
			}
		}
		t.TimeUnixUS = f.now.UnixMicro()
		f.Observe(t)
	}
}

// round takes in a window's trends and plans.
func (f *benchFleet) round(b *testing.B) time.Duration {
	began := time.Now()
	f.observeWindow()
	if moves := f.Plan(Round{Now: f.now}).Moves; len(moves) != f.settings.MaxFleetMigrations {
		b.Fatalf("the round made %d moves, and so did not do all its work", len(moves))
	}
	return time.Since(began)
}

// BenchmarkRound times 10,000 GPUs with 40,000 workloads against a tenth of that fleet.
func BenchmarkRound(b *testing.B) {
	small, large := newBenchFleet(1000), newBenchFleet(10_000)
	var smallTime, largeTime time.Duration
	for b.Loop() {
		for range 10 {
			smallTime += small.round(b) / 10
		}
		largeTime += large.round(b)
	}
	runtime.GC()
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	runtime.KeepAlive([]*benchFleet{small, large})
	b.ReportMetric(float64(largeTime.Milliseconds())/float64(b.N), "ms/round")
	b.ReportMetric(largeTime.Seconds()/float64(b.N)/60, "windows/round")
	b.ReportMetric(float64(largeTime)/float64(smallTime), "x-tenth-fleet")
	b.ReportMetric(float64(memory.HeapAlloc)/(1<<20), "heap-MiB")
}
