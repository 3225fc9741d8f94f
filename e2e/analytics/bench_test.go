package analytics

import (
	"flag"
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

var monthDatabase = flag.String("month-database", "", "a database of the benchmark's own, which keeps the month between runs")

// loadMonth stores and rolls up 64 GPUs. The charted one is sampled at the producer's default 5 s. The others
// are sampled each minute, which keeps the load short and makes their raw samples 12 times cheaper to read.
func loadMonth(b *testing.B) (url string) {
	if url = *monthDatabase; url == "" {
		url = testkit.Database(b)
	}
	require.NoError(b, recorder.SetPrice(b.Context(), url, "H100", new(2.0)))
	if testkit.Value[bool](b, url, "SELECT EXISTS (SELECT FROM gpuyard.gpus)") {
		return url
	}
	for day := range benchDays {
		ticks := syntheticDay(0, 1, day, 5*time.Second)
		for node := 1; node <= 9; node++ {
			ticks = append(ticks, syntheticDay(node, 7, day, time.Minute)...)
		}
		recordertest.Store(b, url, ticks...)
	}
	recordertest.RollUp(b, url)
	testkit.Exec(b, url, "VACUUM ANALYZE")
	return url
}

// BenchmarkMonthReports answers each question over 30 days from raw samples and from rollups, and requires
// equal answers. The range starts and ends in mid-hour, so the second answer reads some raw samples too.
func BenchmarkMonthReports(b *testing.B) {
	url := loadMonth(b)
	db := open(b, url)
	month := query.ReportOptions{Since: minute(20), Until: minute(benchDays*24*60 - 20)}
	for _, name := range []string{"usage", "idle", "coverage"} {
		b.Run(name, func(b *testing.B) { compare(b, url, func() []string { return report(b, db, name, month) }) })
	}
	b.Run("chart", func(b *testing.B) {
		compare(b, url, func() []string {
			return rows(b, db, "SELECT * FROM gpuyard.series($1, $2, '1 hour', of_gpu => 'node-0/GPU-0')", month.Since, month.Until)
		})
	})
}

// compare marks every hour as dirty, which sends the question to the raw samples, and then clears the marks.
func compare(b *testing.B, url string, ask func() []string) {
	testkit.Exec(b, url, "INSERT INTO gpuyard_store.dirty_hours (hour, imported) SELECT DISTINCT hour, imported FROM gpuyard_store.gpu_hours")
	began := time.Now()
	raw := ask()
	rawTime := time.Since(began)
	testkit.Exec(b, url, "TRUNCATE gpuyard_store.dirty_hours")
	require.NotEmpty(b, raw)
	require.Equal(b, raw, ask())
	for b.Loop() {
		ask()
	}
	b.ReportMetric(float64(rawTime.Milliseconds()), "raw-ms")
	b.ReportMetric(float64(b.N)*rawTime.Seconds()/b.Elapsed().Seconds(), "times-faster")
}
