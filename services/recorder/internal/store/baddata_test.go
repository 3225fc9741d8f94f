package store

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/readings"
	"github.com/gpuyard/gpuyard/internal/testkit"
	"github.com/gpuyard/gpuyard/libs/events"
)

// requireReportsWork runs every report, and the views of the rollups, over the days around noon.
func requireReportsWork(t *testing.T, url string) {
	t.Helper()
	for _, report := range []string{"usage", "idle", "rightsize", "health", "coverage", "routing"} {
		count(t, url, `gpuyard.`+report+`('2024-03-10 00:00Z', '2024-03-10 12:30Z') r WHERE r::text <> ''`)
	}
	count(t, url, `gpuyard.series('2024-03-10 00:00Z', '2024-03-10 12:30Z', '1 hour') r WHERE r::text <> ''`)
	count(t, url, `gpuyard.gpu_hourly r WHERE r::text <> ''`)
	count(t, url, `gpuyard.workload_hourly r WHERE r::text <> ''`)
}

// crowded is a tick whose one workload has many processes of one size.
func crowded(node string, processes int, bytes events.Bytes) *events.Measurement {
	m := tick(node, noon, false)
	m.Processes = nil
	for i := range processes {
		m.Processes = append(m.Processes,
			events.Process{DeviceIdentifier: "GPU-0", ProcessID: int64(i), Workload: new("a:b/c"), MemoryUsed: &bytes})
	}
	return m
}

func TestBadReadingsBecomeNullAreCountedOnceAndFailNoReportOrExpiry(t *testing.T) {
	s, url := migrated(t)
	hot := tick("hot", noon, false)
	hot.Devices[0].TemperatureCelsius = new(1e308)
	hot.Devices[0].GPUID = "hot/GPU-0"
	faint := tick("faint", noon, false)
	faint.Devices[0].ComputeUtilization = new(events.Percent(1e-200))
	faint.Processes[0].ComputeUtilization = new(events.Percent(1e-200))
	batch := []events.Event{hot, faint, crowded("vast", 1100, 1<<53), tick("well", noon, false)}

	// Each of these processes is possible, and their sum overflows a bigint.
	for range 3 {
		batch = append(batch, crowded("many", 3000, 1<<50))
	}

	writer := s.NewWriter()
	require.Len(t, write(t, writer, batch...).Bad, 2)
	require.Empty(t, write(t, writer, batch...).Bad)
	require.Equal(t, []string{"hot temperature_celsius 1 hot/GPU-0 1e+308", "vast memory_used 1100 9.007199254740992e+15"},
		testkit.Value[[]string](t, url, `SELECT ARRAY(
			SELECT concat_ws(' ', sender, reading, count, gpu_id, value) FROM gpuyard.bad_readings ORDER BY 1)`))
	require.Equal(t, 1, count(t, url,
		`gpuyard.gpu_samples WHERE node = 'hot' AND temperature_celsius IS NULL AND utilization_percent = 50`))
	require.Zero(t, count(t, url, `gpuyard.workloads WHERE peak_memory_bytes IS NOT NULL`))

	requireReportsWork(t, url)
	_, err := s.Expire(t.Context(), noon.Add(40*day), keep)
	require.NoError(t, err)
	require.Zero(t, count(t, url, `gpuyard.gpu_samples`))
	requireReportsWork(t, url)
}

func TestAFleetsMemoryCannotOverflowAReport(t *testing.T) {
	s, url := migrated(t)
	var batch []events.Event
	for i := range 9 {
		m := tick("vast", noon, false)
		m.Devices = make([]events.Device, 1000)
		for j := range m.Devices {
			m.Devices[j] = events.Device{
				DeviceIndex:      new(int64(1000*i + j)),
				IntervalMS:       new(int64(5000)),
				MemoryUsed:       new(events.Bytes(1 << 50)),
				MemoryTotalBytes: new(int64(1 << 50)),
			}
		}
		batch = append(batch, m)
	}
	write(t, s.NewWriter(), batch...)

	require.Equal(t, 1, count(t, url,
		`gpuyard.series('2024-03-10 12:00Z', '2024-03-10 13:00Z', '1 hour') WHERE memory_used_bytes IS NULL`))
	require.Equal(t, readings.MemoryUsed.Max, testkit.Value[float64](t, url, `SELECT gpuyard_store.most_bytes()`))
}

func TestLiveEventsOlderThanTheirRetentionMakeNoPartition(t *testing.T) {
	s, url := migrated(t)
	now := time.Now()
	batch := []events.Event{
		tick("a", now.Add(-29*day), false),
		tick("b", now.Add(-900*day), true),
		&events.Fault{Envelope: source.Next(events.TypeFault, now.Add(-300*day)), Node: "a", Kind: events.FaultLost},

		&events.Fault{Envelope: source.Next(events.TypeFault, now.Add(-440*day)), Node: "a", Kind: events.FaultLost},
		&events.Routing{Envelope: source.Next(events.TypeRouting, now.Add(-12*day))},
		&events.Trend{Envelope: source.Next(events.TypeTrend, now.Add(-32*day)), Node: "a"},
	}
	for i := range 1700 {
		batch = append(batch, tick("a", now.Add(-time.Duration(32+i)*day), false))
	}

	writer := s.NewWriter()
	writer.Keep = keep
	require.Equal(t, 3, write(t, writer, batch...).Stored)
	require.Equal(t, 3, count(t, url, `gpuyard_store.partitions`))
	require.Equal(t, 1703, count(t, url, `gpuyard.dead_letters WHERE reason LIKE '%is older than%'`))
}

func upkeepOf(t *testing.T, url string) []string {
	return testkit.Value[[]string](t, url, `SELECT ARRAY(SELECT task || ' ' || subject FROM gpuyard.upkeep ORDER BY 1)`)
}

func TestARollupOrExpiryThatFailsHoldsUpNoOtherAndIsListedUntilItSucceeds(t *testing.T) {
	s, url := migrated(t)
	countSamples(t, url, `SELECT 1 / ($1 <> '2024-03-10 12:00Z')::int`)
	write(t, s.NewWriter(), tick("a", noon, false), tick("a", noon.Add(time.Hour), false), tick("a", noon.Add(day), false))
	testkit.Exec(t, url, `INSERT INTO gpuyard_store.dead_letters VALUES (gen_random_uuid(), '2020-01-01', '', '', '', '');
		ALTER TABLE gpuyard_store.gaps RENAME time TO broken`)

	require.ErrorContains(t, s.Refresh(t.Context(), Hour{StartUnix: noon.Unix()}, true), "division by zero")
	next, err := s.DirtyHours(t.Context(), 1)
	require.NoError(t, err)
	require.Equal(t, noon.Add(time.Hour), next[0].Start(), "an hour that fails takes no other's turn")

	dropped, err := s.Expire(t.Context(), noon.Add(40*day), keep)
	require.ErrorContains(t, err, "division by zero")
	require.Equal(t, 1, dropped)
	require.Equal(t, 2, counted(t, url))
	require.Zero(t, count(t, url, `gpuyard.dead_letters`))
	require.Equal(t, []string{"expire gaps", "expire written samples from 2024-03-10", "rollup 2024-03-10T12:00:00Z"}, upkeepOf(t, url))

	// With a longer retention, that day's expiry is no longer due.
	testkit.Exec(t, url, `ALTER TABLE gpuyard_store.gaps RENAME broken TO time`)
	_, err = s.Expire(t.Context(), noon, keep)
	require.NoError(t, err)
	require.Equal(t, []string{"rollup 2024-03-10T12:00:00Z"}, upkeepOf(t, url))

	countSamples(t, url, "")
	require.NoError(t, s.RollUp(t.Context()))
	require.Empty(t, upkeepOf(t, url))
}
