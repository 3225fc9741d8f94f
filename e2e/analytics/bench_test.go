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
	dayStart := time.Duration(day) * 24 * time.Hour
	for at := dayStart; at < dayStart+24*time.Hour; at += cadence {
		minutes := int(at.Minutes())
		if inOutage := (minutes+node*700)%5000 < 20; inOutage {
			continue
		}

		t := newTick(fmt.Sprint("node-", node), start.Add(at))
		t.Simulated = true
		for g := range gpus {
			id := fmt.Sprint("GPU-", g)
			// The GPU's number in the fleet staggers its changes from the others'.
			n := node*8 + g
			job := (minutes + n*431) / 4000
			load := float64((minutes/50*7 + n*3) % 5 * 20)
			if unowned := (job+n)%10 == 0; unowned {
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
	url = *monthDatabase
	if url == "" {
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
// equal answers. The range starts and ends in mid-hour, so the reports read some raw samples even then.
func BenchmarkMonthReports(b *testing.B) {
	url := loadMonth(b)
	db := open(b, url)
	month := query.ReportOptions{Since: minute(20), Until: minute(benchDays*24*60 - 20)}
	for _, name := range []string{"usage", "idle", "coverage"} {
		b.Run(name, func(b *testing.B) { compare(b, url, func() []string { return report(b, db, name, month) }) })
	}

	chart := func(b *testing.B, columns string) []string {
		const series = "gpuyard.series($1, $2, '1 hour', of_gpu => 'node-0/GPU-0')"
		return rows(b, db, "SELECT "+columns+" FROM "+series, month.Since, month.Until)
	}
	b.Run("chart", func(b *testing.B) { compare(b, url, func() []string { return chart(b, "*") }) })

	// The query that a user would write is harder to beat, since it leaves out owners and overlaps.
	b.Run("chart-against-plain-sql", func(b *testing.B) {
		fromRaw := func() []string { return rows(b, db, plainChart, start, minute(benchDays*24*60)) }
		fromRollups := func() []string {
			return chart(b, "time, utilization_percent, memory_used_bytes, power_watts, temperature_celsius")
		}
		race(b, fromRaw, fromRollups)
	})
}

const plainChart = `SELECT date_bin('1 hour', time, 'epoch') AS time,
		sum(interval_ms * utilization_percent) / sum(interval_ms) AS utilization_percent,
		sum(interval_ms * memory_used_bytes::float8) / sum(interval_ms) AS memory_used_bytes,
		sum(interval_ms * power_watts) / sum(interval_ms) AS power_watts,
		max(temperature_celsius) AS temperature_celsius
	FROM gpuyard.gpu_samples WHERE gpu_id = 'node-0/GPU-0' AND time >= $1 AND time < $2 GROUP BY 1 ORDER BY 1`

// compare asks once with every hour marked as dirty, which sends the question to the raw samples.
func compare(b *testing.B, url string, ask func() []string) {
	testkit.Exec(b, url, `INSERT INTO gpuyard_store.dirty_hours (hour, imported)
		SELECT DISTINCT hour, imported FROM gpuyard_store.gpu_hours`)
	race(b, func() []string {
		defer testkit.Exec(b, url, "TRUNCATE gpuyard_store.dirty_hours")
		return ask()
	}, ask)
}

// race requires that two ways to answer agree, and reports how much faster the second is.
func race(b *testing.B, fromRaw, fromRollups func() []string) {
	began := time.Now()
	raw := fromRaw()
	rawTime := time.Since(began)
	require.NotEmpty(b, raw)
	require.Equal(b, raw, fromRollups())

	for b.Loop() {
		fromRollups()
	}
	b.ReportMetric(float64(rawTime.Milliseconds()), "raw-ms")
	b.ReportMetric(float64(b.N)*rawTime.Seconds()/b.Elapsed().Seconds(), "times-faster")
}
