package store

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/gpuyard/gpuyard/internal/readings"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/recorder/internal/blocks"
)

// anyWithin draws null, a round number, or any number in a range.
func anyWithin(t *rapid.T, allowed readings.Range) *float64 {
	round := rapid.Map(rapid.IntRange(0, 100), func(n int) float64 { return float64(n) / 100 })
	number := rapid.OneOf(round, rapid.Float64Range(allowed.Min, allowed.Max), rapid.Just(allowed.Max))
	return rapid.Ptr(rapid.Map(number, readings.Flush), true).Draw(t, "number")
}

func anyBytes(t *rapid.T) *int64 {
	pages := rapid.Map(rapid.Int64Range(0, 1<<29), func(n int64) int64 { return n << 12 })
	return rapid.Ptr(rapid.OneOf(pages, rapid.Int64Range(0, 1<<50)), true).Draw(t, "bytes")
}

var (
	anyInterval = rapid.Ptr(rapid.OneOf(rapid.Just[int64](5000), rapid.Int64Range(0, 1<<34)), true)
	anyHealth   = rapid.Ptr(rapid.SampledFrom([]events.Health{events.HealthOK, events.HealthUnmeasured, "", "on fire"}), true)
	anyWorkload = rapid.Ptr(rapid.SampledFrom([]string{"a:b/c", `quote"d:{x,y}/\`}), true)
	anyReadings = rapid.MapOf(
		rapid.SampledFrom([]string{"pcie_replays_total", "nvlink_transmit_bytes_per_second", `la,"ter`}),
		rapid.Ptr(rapid.SampledFrom([]float64{0, 7, 123456.789, 1.0 / 3, 9e11}), false))
)

// anyEnvelope draws from instants that nodes share and from others, over several spans and two days.
func anyEnvelope(t *rapid.T, eventType events.Type) events.Envelope {
	at := noon.Add(time.Duration(rapid.IntRange(0, 30).Draw(t, "half hours")) * 30 * time.Minute)
	at = at.Add(rapid.SampledFrom([]time.Duration{0, 0, 0, -time.Microsecond, 1234 * time.Millisecond}).Draw(t, "offset"))

	envelope := source.Next(eventType, at)
	envelope.Imported = rapid.IntRange(0, 3).Draw(t, "origin") == 3
	return envelope
}

func anyMeasurement(t *rapid.T) *events.Measurement {
	m := &events.Measurement{Envelope: anyEnvelope(t, events.TypeMeasurement), Node: rapid.StringMatching(`[a-d]`).Draw(t, "node")}
	for i := range rapid.SampledFrom([]int{0, 1, 2, 8, 40}).Draw(t, "devices") {
		d := events.Device{
			GPUID:      fmt.Sprint(m.Node, "/", i),
			IntervalMS: anyInterval.Draw(t, "interval"),
			Health:     anyHealth.Draw(t, "health"),
			Readings:   anyReadings.Draw(t, "readings"),
			Allocations: rapid.SampledFrom([][]events.Allocation{nil, {}, {{Workload: "a:b/c", Source: "slurm"}}}).
				Draw(t, "allocations"),
		}
		for _, reading := range blocks.DeviceReadings {
			if number := anyWithin(t, reading.Range()); number != nil {
				reading.Set(&d, *number)
			}
		}
		m.Devices = append(m.Devices, d)
	}

	for range rapid.SampledFrom([]int{0, 1, 3, 70}).Draw(t, "processes") {
		m.Processes = append(m.Processes, events.Process{
			GPUID:              m.Node + "/unlisted",
			ProcessID:          rapid.OneOf(rapid.Int64Range(1, 9), rapid.Int64()).Draw(t, "pid"),
			IntervalMS:         anyInterval.Draw(t, "interval"),
			Workload:           anyWorkload.Draw(t, "workload"),
			MemoryUsed:         (*events.Bytes)(anyBytes(t)),
			ComputeUtilization: (*events.Percent)(anyWithin(t, percentRange)),
		})
	}
	return m
}

func anyTrend(t *rapid.T) *events.Trend {
	trend := &events.Trend{
		Envelope: anyEnvelope(t, events.TypeTrend),
		Node:     "a",
		WindowMS: rapid.SampledFrom([]int64{60_000, 0, math.MinInt64, math.MaxInt64 - 1}).Draw(t, "window"),
	}
	for i := range rapid.IntRange(0, 4).Draw(t, "series") {
		trend.Series = append(trend.Series, events.TrendSeries{
			GPUID:                      fmt.Sprint("a/", i/2),
			Workload:                   anyWorkload.Draw(t, "workload"),
			Coverage:                   *cmp.Or(anyWithin(t, readings.Share), new(1.0)),
			MeanPercent:                anyWithin(t, percentRange),
			PeakPercent:                anyWithin(t, percentRange),
			LevelPercent:               anyWithin(t, percentRange),
			SlopePercentPerHour:        anyWithin(t, readings.Figure),
			ForecastPercent:            anyWithin(t, percentRange),
			ForecastErrorPercent:       anyWithin(t, percentRange),
			MemoryUsedBytes:            anyBytes(t),
			MemoryPeakBytes:            anyBytes(t),
			MemoryTotalBytes:           anyBytes(t),
			MemoryGrowthBytesPerSecond: anyWithin(t, readings.Figure),
			SecondsUntilFull:           anyWithin(t, readings.Figure),
			Ended:                      rapid.Bool().Draw(t, "ended"),
			Health:                     anyHealth.Draw(t, "health"),
		})
	}
	return trend
}

// anyEvents returns the same events at each call with one seed, apart from their ids.
func anyEvents(seed, count int) (all []events.Event) {
	for i := range count {
		all = append(all, rapid.Custom(anyMeasurement).Example(seed+i), rapid.Custom(anyTrend).Example(seed+i))
	}
	return all
}

// sampleQueries select what wantedRows lists, after each row's time and origin.
var sampleQueries = map[string]string{
	"gpu_samples": `gpu_id, interval_ms, health, allocated, utilization_percent, memory_used_bytes, memory_total_bytes,
		memory_copy_percent, sm_active_percent, tensor_active_percent, power_watts, energy_joules, temperature_celsius,
		sm_clock_mhz, memory_clock_mhz`,
	"process_samples":    `gpu_id, process_id, workload, interval_ms, memory_used_bytes, utilization_percent`,
	"allocation_samples": `gpu_id, workload, interval_ms`,
	"gpu_readings":       `gpu_id, reading, value`,
	"trends": `gpu_id, workload, window_ms, coverage, mean_percent, peak_percent, level_percent, slope_percent_per_hour,
		forecast_percent, forecast_error_percent, memory_used_bytes, memory_peak_bytes, memory_total_bytes,
		memory_growth_bytes_per_second, seconds_until_full, ended, health`,
}

// rowText writes a row so that two are equal only if each number has the same bits.
func rowText(t *testing.T, values ...any) string {
	text, err := json.Marshal(values)
	require.NoError(t, err)
	return string(text)
}

func wantedRows(t *testing.T, all []events.Event) (rows []string) {
	for _, e := range all {
		add := func(view string, values ...any) {
			rows = append(rows, view+rowText(t, append([]any{e.Head().TimeUnixUS, e.Head().Imported}, values...)...))
		}

		switch e := e.(type) {
		case *events.Measurement:
			for _, d := range e.Devices {
				var allocated *bool
				if d.Allocations != nil {
					allocated = new(len(d.Allocations) > 0)
				}
				add("gpu_samples", d.GPUID, d.IntervalMS, d.Health, allocated, (*float64)(d.ComputeUtilization), (*int64)(d.MemoryUsed),
					d.MemoryTotalBytes, d.MemoryCopyPercent, d.SMActivePercent, d.TensorActivePercent, d.PowerWatts, d.EnergyJoules,
					d.TemperatureCelsius, d.SMClockMHz, d.MemoryClockMHz)
				for _, a := range d.Allocations {
					add("allocation_samples", d.GPUID, a.Workload, d.IntervalMS)
				}
				for key, value := range d.Readings {
					add("gpu_readings", d.GPUID, key, value)
				}
			}
			for _, p := range e.Processes {
				add("process_samples", p.GPUID, p.ProcessID, p.Workload, p.IntervalMS, (*int64)(p.MemoryUsed), (*float64)(p.ComputeUtilization))
			}

		case *events.Trend:
			for _, s := range e.Series {
				add("trends", s.GPUID, s.Workload, e.WindowMS, s.Coverage, s.MeanPercent, s.PeakPercent, s.LevelPercent,
					s.SlopePercentPerHour, s.ForecastPercent, s.ForecastErrorPercent, s.MemoryUsedBytes, s.MemoryPeakBytes,
					s.MemoryTotalBytes, s.MemoryGrowthBytesPerSecond, s.SecondsUntilFull, s.Ended, s.Health)
			}
		}
	}
	slices.Sort(rows)
	return rows
}

func storedRows(t *testing.T, s *Store) (all []string) {
	for view, columns := range sampleQueries {
		rows, _ := s.pool.Query(t.Context(), `SELECT (extract(epoch FROM time) * 1e6)::bigint, imported, `+columns+` FROM gpuyard.`+view)
		var err error
		all, err = pgx.AppendRows(all, rows, func(row pgx.CollectableRow) (string, error) {
			values, err := row.Values()
			return view + rowText(t, values...), err
		})
		require.NoError(t, err)
	}
	slices.Sort(all)
	return all
}

// requireHolds requires that the views show exactly these events, and that the store knows each as a duplicate.
func requireHolds(t *testing.T, s *Store, all []events.Event, stage string) {
	t.Helper()
	require.Equal(t, Result{Duplicates: len(all), incarnation: s.incarnation.Load()}, write(t, s.NewWriter(), all...), stage)

	want := wantedRows(t, all)
	got := storedRows(t, s)
	for i := range min(len(want), len(got)) {
		require.Equal(t, want[i], got[i], stage)
	}
	require.Equal(t, len(want), len(got), stage)
}

func TestArbitraryEventsComeBackExactlyAtEveryStage(t *testing.T) {
	s, url := migrated(t)
	writer := s.NewWriter()

	all := anyEvents(0, 50)
	for _, e := range all {
		if m, ok := e.(*events.Measurement); ok {
			for i := range m.Devices {
				m.Devices[i].Readings = nil // the first release has none
			}
		}
	}
	write(t, writer, all...)
	requireHolds(t, s, all, "as written")

	storeAsTheFirstRelease(t, s, url)
	requireHolds(t, s, all, "as the first release stored them")

	for i, stage := range []string{"during the upgrade", "late for packed days"} {
		more := anyEvents(1000*(i+1), 50)
		all = append(all, more...)
		require.Equal(t, len(more), write(t, writer, all...).Stored)
		requireHolds(t, s, all, stage)

		packAll(t, s)
		require.Zero(t, count(t, url, `gpuyard_store.partitions WHERE series NOT LIKE 'packed %'`))
		requireHolds(t, s, all, stage+", then packed")
	}
}
