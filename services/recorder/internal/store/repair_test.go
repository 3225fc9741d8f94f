package store

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/gpuyard/gpuyard/internal/testkit"
	"github.com/gpuyard/gpuyard/libs/events"
)

// listDays lists the day of noon and the next, as the upgrade would.
const listDays = `INSERT INTO gpuyard_store.unrepaired_days VALUES ('2024-03-10 00:00Z'), ('2024-03-11 00:00Z')`

// measured is a tick with a reading in each column that the rollups sum.
func measured(node string, at time.Time, imported bool) *events.Measurement {
	m := tick(node, at, imported)
	m.Devices[0].TemperatureCelsius = new(200.0)
	m.Devices[0].PowerWatts = new(300.1)
	m.Devices[0].MemoryUsed = new(events.Bytes(1 << 30))
	m.Processes[0].MemoryUsed = new(events.Bytes(1 << 29))
	m.Processes[0].ComputeUtilization = new(events.Percent(50))
	return m
}

// spoil stores what the first release would have, had the node "bad" sent these values at noon.
func spoil(t *testing.T, s *Store, url, devices, processes string) {
	storeAsTheFirstRelease(t, s, url)
	testkit.Exec(t, url, fmt.Sprintf(`
		UPDATE gpuyard_store.gpu_samples SET %s
		WHERE time = '2024-03-10 12:00Z' AND device IN (SELECT key FROM gpuyard_store.devices WHERE node LIKE 'bad%%');
		UPDATE gpuyard_store.process_samples SET %s
		WHERE time = '2024-03-10 12:00Z' AND holding IN (SELECT key FROM gpuyard_store.holdings WHERE node LIKE 'bad%%');
		%s`, devices, processes, listDays))
}

// contents returns the rows of the views that the repair can touch.
func contents(t *testing.T, url string) (rows []string) {
	for _, view := range []string{"gpu_samples", "process_samples", "workloads", "gpu_hourly", "workload_hourly"} {
		rows = append(rows, testkit.Value[[]string](t, url, `SELECT ARRAY(SELECT v::text FROM gpuyard.`+view+` v ORDER BY 1)`)...)
	}
	return rows
}

func TestARepairedDatabaseIsAsIfTheValuesHadBeenCheckedOnArrival(t *testing.T) {
	s, url := migrated(t)
	checkedURL := migratedDatabase(t)
	checked := open(t, checkedURL)

	good := []events.Event{
		measured("well", noon, false),
		measured("bad", noon.Add(time.Minute), false),
		measured("bad", noon.Add(day), false),
		measured("bad-file", noon.Add(time.Minute), true),
	}
	bad := []*events.Measurement{measured("bad", noon, false), measured("bad-file", noon, true)}
	write(t, s.NewWriter(), append(good, bad[0], bad[1])...)

	// These values are wrong enough to spoil the rollups, and not to fail them.
	spoil(t, s, url, `temperature_celsius = 1e300, power_watts = -5, utilization_percent = 1e-120`, `memory_used_bytes = 1::bigint << 53`)
	require.NoError(t, s.RollUp(t.Context()))
	for _, m := range bad {
		m.Devices[0].TemperatureCelsius = new(1e300)
		m.Devices[0].PowerWatts = new(-5.0)
		m.Devices[0].ComputeUtilization = new(events.Percent(1e-120))
		m.Processes[0].MemoryUsed = new(events.Bytes(1 << 53))
	}
	write(t, checked.NewWriter(), append(good, bad[0], bad[1])...)
	require.NotEqual(t, contents(t, checkedURL), contents(t, url))

	done, err := s.Repair(t.Context())
	require.NoError(t, err)
	require.Equal(t, 2, done.Days)
	require.Equal(t, contents(t, checkedURL), contents(t, url), "before the rollups are refreshed")
	require.NoError(t, s.RollUp(t.Context()))
	require.Equal(t, contents(t, checkedURL), contents(t, url))

	packAll(t, s)
	require.Empty(t, upkeepOf(t, url))
}

func TestTheRepairOfExpiredHoursMakesOnlyTheSpoiltSumsNull(t *testing.T) {
	s, url := migrated(t)
	write(t, s.NewWriter(), measured("well", noon, false), measured("bad", noon, false))
	spoil(t, s, url, `temperature_celsius = 1e300, power_watts = 1e20, utilization_percent = 1e-120`, `memory_used_bytes = 1`)
	_, err := s.Expire(t.Context(), noon.Add(40*day), keep)
	require.NoError(t, err)

	_, err = s.Repair(t.Context())
	require.NoError(t, err)
	require.Equal(t, []string{"(bad,5,0,0,1073741824,,,)", "(well,5,2.5,50,1073741824,300.1,200,200)"},
		testkit.Value[[]string](t, url, `SELECT ARRAY(
			SELECT (node, measured_seconds, used_seconds, peak_utilization_percent, memory_used_bytes, power_watts,
				temperature_celsius, peak_temperature_celsius)::text
			FROM gpuyard.gpu_hourly ORDER BY 1)`))
	require.Equal(t, []string{"(bad,5,0,)", "(well,5,2.5,1500.5)"}, testkit.Value[[]string](t, url, `SELECT ARRAY(
		SELECT (node, allocated_gpu_seconds, used_gpu_seconds, energy_joules)::text FROM gpuyard.workload_hourly ORDER BY 1)`))
}

func TestARepairCanBeStoppedAndHoldsUpNoWriter(t *testing.T) {
	s, url := migrated(t)
	writer := s.NewWriter()
	write(t, writer, measured("bad", noon, false), measured("bad", noon.Add(day), false))
	spoil(t, s, url, `temperature_celsius = 1e308`, `utilization_percent = 1e-200`)

	// The repair does the later day, and then stops at this lock, in the middle of the earlier.
	gate, err := s.pool.Begin(t.Context())
	require.NoError(t, err)
	defer gate.Rollback(t.Context()) //nolint:errcheck // it has ended unless the test failed
	_, err = gate.Exec(t.Context(), `SELECT FROM gpuyard_store.process_samples WHERE time = $1 FOR UPDATE`, noon)
	require.NoError(t, err)

	ctx, kill := context.WithCancel(t.Context())
	defer kill()
	var repairing errgroup.Group
	repairing.Go(func() error {
		_, err := s.Repair(ctx)
		return err
	})
	testkit.AwaitValue(t, 1, url, `SELECT count(*) FROM pg_stat_activity
		WHERE wait_event_type = 'Lock' AND datname = current_database()`)

	write(t, writer, measured("bad", noon.Add(time.Minute), false), measured("bad", noon.Add(5*day), false))
	other, err := s.Repair(t.Context())
	require.NoError(t, err)
	require.Equal(t, Repaired{Left: 1}, other, "a second recorder leaves the day to the first")

	kill()
	require.ErrorIs(t, repairing.Wait(), context.Canceled)
	require.NoError(t, gate.Rollback(t.Context()))
	require.Equal(t, []string{"repair 2024-03-10", "upgrade samples from 2024-03-10", "upgrade samples from 2024-03-11"}, upkeepOf(t, url))
	require.ErrorContains(t, s.RollUp(t.Context()), "overflow")

	testkit.Await(t, func() error {
		if done, err := s.Repair(t.Context()); err != nil || done.Left > 0 {
			return fmt.Errorf("%+v: %w", done, err)
		}
		return nil
	})
	require.NoError(t, s.RollUp(t.Context()))
	requireReportsWork(t, url)

	packAll(t, s)
	require.Empty(t, upkeepOf(t, url))
}
