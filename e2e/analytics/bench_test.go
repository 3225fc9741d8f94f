package analytics

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/query"
	"github.com/gpuyard/gpuyard/internal/testkit"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/recorder"
	"github.com/gpuyard/gpuyard/services/recorder/recordertest"
)

const benchDays = 30

// syntheticDay is a day of one simulated node. Each GPU has a new owner every few days and none
// for a tenth of the time; its load changes every 50 minutes, and is nothing in a fifth of those spells.
func syntheticDay(node, gpus, day int, cadence time.Duration) (ticks []events.Event) {
	for at := time.Duration(day) * 24 * time.Hour; at < time.Duration(day+1)*24*time.Hour; at += cadence {
		m := int(at.Minutes())
		if (m+node*700)%5000 < 20 {
			continue // an outage
		}
		t := newTick(fmt.Sprint("node-", node), start.Add(at))
		t.Simulated = true
		for g := range gpus {
			id, n := fmt.Sprint("GPU-", g), node*8+g
			job, load := (m+n*431)/4000, float64((m/50*7+n*3)%5*20)
			if (job+n)%10 == 0 {
				t.gpu(id, "H100", 0, 0).IntervalMS = new(cadence.Milliseconds())
				continue
			}
			workload := fmt.Sprintf("k8s:team-%d/job-%d-%d", n%6, n, job)
			t.gpu(id, "H100", load, 30).IntervalMS = new(cadence.Milliseconds())
			t.process(id, workload, "u", "python", load, 30)
		}
		ticks = append(ticks, t.Measurement)
	}
	return ticks
}

// loadMonth stores 64 GPUs. The charted one is sampled at the producer's default 5 s. The others are
// sampled each minute, which keeps the load short and makes their raw samples 12 times cheaper to read.
func loadMonth(b *testing.B) (url string) {
	url = recordertest.Database(b)
	for day := range benchDays {
		ticks := syntheticDay(0, 1, day, 5*time.Second)
		for node := 1; node <= 9; node++ {
			ticks = append(ticks, syntheticDay(node, 7, day, time.Minute)...)
		}
		recordertest.Store(b, url, ticks...)
	}
	require.NoError(b, recorder.SetPrice(b.Context(), url, "H100", new(2.0)))
	testkit.Exec(b, url, "VACUUM ANALYZE")
	return url
}

// BenchmarkMonthReports answers each question over 30 days from raw samples, then from rollups, and requires equal answers.
// The range starts and ends in mid-hour, so the second answer reads raw samples too.
func BenchmarkMonthReports(b *testing.B) {
	url := loadMonth(b)
	db := open(b, url)
	month := query.ReportOptions{Since: minute(20), Until: minute(benchDays*24*60 - 20)}
	type question struct {
		name    string
		ask     func(b *testing.B) []string
		raw     []string
		rawTime time.Duration
	}
	questions := []*question{{name: "chart", ask: func(b *testing.B) []string {
		return rows(b, db, "SELECT * FROM gpuyard.series($1, $2, '1 hour', of_gpu => 'node-0/GPU-0')", month.Since, month.Until)
	}}}
	for _, name := range []string{"usage", "idle", "coverage"} {
		questions = append(questions, &question{name: name, ask: func(b *testing.B) []string { return report(b, db, name, month) }})
	}
	for _, q := range questions {
		q.rawTime = timed(func() { q.raw = q.ask(b) })
		require.NotEmpty(b, q.raw)
	}
	b.Logf("%d GPU samples; rolling up 720 hours took %v", testkit.Value[int64](b, url, "SELECT count(*) FROM gpuyard.gpu_samples"),
		timed(func() { recordertest.RollUp(b, url) }))
	testkit.Exec(b, url, "VACUUM ANALYZE gpuyard_store.gpu_hours, gpuyard_store.owner_hours, gpuyard_store.dirty_hours")
	for _, q := range questions {
		b.Run(q.name, func(b *testing.B) {
			require.Equal(b, q.raw, q.ask(b))
			for b.Loop() {
				q.ask(b)
			}
			b.ReportMetric(float64(q.rawTime.Milliseconds()), "raw-ms")
			b.ReportMetric(float64(b.N)*q.rawTime.Seconds()/b.Elapsed().Seconds(), "times-faster")
		})
	}
}

func timed(do func()) time.Duration {
	began := time.Now()
	do()
	return time.Since(began)
}
