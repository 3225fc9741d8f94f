package storage

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/testkit"
	"github.com/gpuyard/gpuyard/libs/events"
)

// BenchmarkBacklog gives PostgreSQL's CPU time for a million ticks of 10,000 GPUs with their owners, rollups aside.
func BenchmarkBacklog(b *testing.B) {
	r := newRecording(b)
	secondsPerMillion := func(name, binary string, reshape func(*events.Measurement) []*events.Measurement) (seconds float64) {
		b.Run(name, func(b *testing.B) {
			s := newSite(b, binary)
			millions := float64(s.publish(reshaped(r.fleet(1250, 100), reshape))) / 1e6

			const holdUpkeepLock = `SELECT pg_advisory_lock(x'67707579'::int, 2)`
			_, err := s.connect().Exec(b.Context(), holdUpkeepLock)
			require.NoError(b, err)

			before := s.postgresCPU()
			recorder := s.drain()
			seconds = (s.postgresCPU() - before) / millions
			b.ReportMetric(seconds, "postgres-s/Mtick")
			b.ReportMetric(testkit.CPUSeconds(b, recorder.Cmd.Process.Pid, false)/millions, "recorder-s/Mtick")
			b.ReportMetric(0, "ns/op")
		})
		return seconds
	}

	first := secondsPerMillion("first-release", firstRelease(b), asRecorded)
	now := secondsPerMillion("now", testkit.Binary(b), asRecorded)
	further := secondsPerMillion("further-readings", testkit.Binary(b), withFurtherReadings)
	b.Logf("%.2f times the first release's, and %.2f with the further readings", now/first, further/first)
}

// BenchmarkScans gives the CPU time of queries and reports, as a multiple of the first release's.
func BenchmarkScans(b *testing.B) {
	r := newRecording(b)
	at := func(after time.Duration) string { return timestamp(closedDay.Add(after)) }
	hours := at(0) + ", " + at(day)
	cutHour := at(time.Hour+time.Minute) + ", " + at(2*time.Hour-time.Minute)
	gpu := "'" + r.decode(0).Devices[0].GPUID + "'"

	queries := []namedQuery{
		{"count", `SELECT count(*) FROM gpuyard.gpu_samples`},
		{"one reading", `SELECT avg(utilization_percent) FROM gpuyard.gpu_samples`},
		{"three readings by GPU", `SELECT avg(utilization_percent), max(memory_used_bytes), avg(power_watts)
			FROM gpuyard.gpu_samples GROUP BY gpu_id`},
		{"every column", `SELECT sum(hashtext(v::text)) FROM gpuyard.gpu_samples v`},
		{"five minutes", `SELECT * FROM gpuyard.gpu_samples WHERE time >= ` + at(time.Hour) + ` AND time < ` + at(65*time.Minute)},
		{"processes by workload", `SELECT max(memory_used_bytes), avg(utilization_percent) FROM gpuyard.process_samples GROUP BY workload`},
		{"allocations by workload", `SELECT sum(interval_ms) FROM gpuyard.allocation_samples GROUP BY workload`},
		{"trends by GPU", `SELECT avg(mean_percent) FROM gpuyard.trends GROUP BY gpu_id`},
		{"usage from samples", `SELECT * FROM gpuyard.usage(` + cutHour + `)`},
		{"coverage from samples", `SELECT * FROM gpuyard.coverage(` + cutHour + `)`},
		{"a GPU's chart from samples", `SELECT * FROM gpuyard.series(` + hours + `, '1 minute', ` + gpu + `)`},
	}
	compareQueries(b, queries, r.whole())
}

// BenchmarkRollups does the same for reports over 30 days.
func BenchmarkRollups(b *testing.B) {
	r := newRecording(b)
	month := timestamp(monthStart) + ", " + timestamp(monthStart.Add(30*day))

	compareQueries(b, []namedQuery{
		{"usage", `SELECT * FROM gpuyard.usage(` + month + `)`},
		{"idle", `SELECT * FROM gpuyard.idle(` + month + `)`},
		{"coverage", `SELECT * FROM gpuyard.coverage(` + month + `)`},
		{"the fleet's chart", `SELECT * FROM gpuyard.series(` + month + `, '1 hour')`},
		{"a GPU's chart", `SELECT * FROM gpuyard.series(` + month + `, '1 hour', '` + r.decode(0).Devices[0].GPUID + `')`},
	}, r.month(time.Time{}))
}

type namedQuery struct {
	name string
	sql  string
}

func timestamp(at time.Time) string { return "'" + at.Format(time.RFC3339) + "'" }

// compareQueries logs what each query costs in the first release, and the multiples of that before and after packing.
func compareQueries(b *testing.B, queries []namedQuery, all measurements) {
	costs := func(s *site) (each []float64) {
		testkit.Exec(b, s.url, `VACUUM ANALYZE`)
		for _, query := range queries {
			each = append(each, s.cost(query.sql, 10))
		}
		return each
	}
	filled := func(binary string) *site {
		s := newSite(b, binary)
		s.publish(reshaped(all, asRecorded))
		s.makeTrends()
		s.record()
		return s
	}

	first := costs(filled(firstRelease(b)))
	s := filled(testkit.Binary(b))
	written := costs(s)
	s.run("db", "pack")
	packed := costs(s)

	table := "\n"
	for i, query := range queries {
		table += fmt.Sprintf("%-28s %7.1f ms; written %.2f, packed %.2f\n", query.name, first[i], written[i]/first[i], packed[i]/first[i])
	}
	b.Log(table)
	b.ReportMetric(0, "ns/op")
}

// BenchmarkUpgrade upgrades what the first release's recorder has stored, while that one still runs, and gives the
// CPU time and the bytes.
func BenchmarkUpgrade(b *testing.B) {
	r := newRecording(b)
	s := newSite(b, firstRelease(b))
	ticks := float64(s.publish(reshaped(r.whole(), asRecorded)))
	s.makeTrends()
	s.record()
	b.ReportMetric(s.bytes()/ticks, "before-B/tick")
	before := s.fingerprint()

	old := s.drain()
	testkit.AwaitValue(b, true, s.url, `SELECT EXISTS (SELECT FROM pg_stat_activity WHERE application_name = 'gpuyard recorder' AND query LIKE '%gpuyard_store%')`)
	s.binary = testkit.Binary(b)
	s.run("db", "migrate")
	require.Equal(b, before, s.fingerprint())

	s.publish(r.fleet(1, 1))
	s.await(old.Ended)
	require.Contains(b, old.Stderr(), "schema is newer")
	require.EqualValues(b, 1, s.state(bus.Measurements).Unrecorded)

	cpu := s.postgresCPU()
	pack := s.run("db", "pack")
	b.ReportMetric((s.postgresCPU()-cpu+(pack.UserTime()+pack.SystemTime()).Seconds())/ticks*1e6, "CPU-s/Mtick")
	b.ReportMetric(s.bytes()/ticks, "after-B/tick")
	b.ReportMetric(0, "ns/op")
	require.Equal(b, before, s.fingerprint())
}
