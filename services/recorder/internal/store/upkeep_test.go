package store

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/gpuyard/gpuyard/internal/testkit"
	"github.com/gpuyard/gpuyard/libs/events"
)

var keep = Retention{Samples: 30 * day, Requests: 10 * day, Events: 400 * day}

// countSamples replaces the rollups with a plain count for each hour, which runs extra after it has counted.
func countSamples(t *testing.T, url, extra string) {
	testkit.Exec(t, url, `
		CREATE TABLE IF NOT EXISTS counted (hour timestamptz, imported boolean, samples bigint, UNIQUE (hour, imported));
		CREATE OR REPLACE FUNCTION gpuyard_store.refresh_hour(
			hour timestamptz, imported boolean, summed timestamptz, until timestamptz, late text[])
		RETURNS void LANGUAGE sql AS $$
			INSERT INTO counted SELECT $1, $2, count(*)
			FROM gpuyard.gpu_samples s WHERE time >= $1 AND time < $1 + '1h' AND s.imported = $2
			ON CONFLICT (hour, imported) DO UPDATE SET samples = excluded.samples; `+extra+`$$`)
}

func counted(t *testing.T, url string) int {
	return testkit.Value[int](t, url, `SELECT coalesce(sum(samples), 0) FROM counted`)
}

func TestASampleStoredDuringARefreshKeepsItsHourDirty(t *testing.T) {
	s, url := migrated(t)
	countSamples(t, url, `SELECT pg_advisory_xact_lock(7)`)
	writer := s.NewWriter()
	hour := Hour{StartUnix: noon.Unix()}
	write(t, writer, tick("a", noon, false))

	// The refresh stops at this lock, after it has counted.
	gate, err := s.pool.Begin(t.Context())
	require.NoError(t, err)
	defer gate.Rollback(t.Context()) //nolint:errcheck // it has ended unless the test failed
	_, err = gate.Exec(t.Context(), `SELECT pg_advisory_xact_lock(7)`)
	require.NoError(t, err)

	var refreshing errgroup.Group
	refreshing.Go(func() error { return s.Refresh(t.Context(), hour, true) })
	testkit.AwaitValue(t, 1, url, `SELECT count(*) FROM pg_stat_activity
		WHERE wait_event = 'advisory' AND datname = current_database()`)

	write(t, writer, tick("a", noon.Add(time.Minute), false))
	require.ErrorIs(t, s.Refresh(t.Context(), hour, true), ErrBusy)
	require.NoError(t, gate.Commit(t.Context()))
	require.NoError(t, refreshing.Wait())

	require.Equal(t, 1, counted(t, url))
	require.NoError(t, s.RollUp(t.Context()))
	require.Equal(t, 2, counted(t, url))
	require.Zero(t, count(t, url, `gpuyard_store.dirty_hours`))
}

func TestEachKindExpiresAtItsOwnTimeWithItsStoredIDs(t *testing.T) {
	s, url := migrated(t)
	countSamples(t, url, "")
	write(t, s.NewWriter(),
		tick("a", noon, false),
		tick("a", noon.Add(day), false),
		tick("b", noon.AddDate(-5, 0, 0), true),
		&events.Trend{
			Envelope: source.Next(events.TypeTrend, noon),
			Node:     "a",
			Series:   []events.TrendSeries{{GPUID: "a/GPU-0"}},
		},
		&events.Routing{Envelope: source.Next(events.TypeRouting, noon)},
		&events.Fault{Envelope: source.Next(events.TypeFault, noon), Node: "a", Kind: events.FaultLost})

	left := func(after time.Duration) []int {
		_, err := s.Expire(t.Context(), noon.Add(after), keep)
		require.NoError(t, err)
		return testkit.Value[[]int](t, url, `SELECT ARRAY[
			(SELECT count(*) FROM gpuyard.requests),
			(SELECT count(*) FROM gpuyard.trends),
			(SELECT count(*) FROM gpuyard.process_samples WHERE node = 'a'),
			(SELECT count(*) FROM gpuyard_store.sample_blocks_live),
			(SELECT count(*) FROM gpuyard.gpu_faults),
			(SELECT count(*) FROM gpuyard_store.holdings),
			(SELECT count(*) FROM gpuyard.gpu_samples WHERE imported)]`)
	}
	require.Equal(t, []int{1, 1, 2, 2, 1, 2, 1}, left(10*day))
	require.Equal(t, []int{0, 1, 2, 2, 1, 2, 1}, left(30*day))
	require.Equal(t, []int{0, 0, 1, 1, 1, 2, 1}, left(31*day))
	require.Equal(t, []int{0, 0, 0, 0, 0, 1, 1}, left(430*day))
	require.Equal(t, 2, counted(t, url))

	months, err := s.ExpireImports(t.Context(), noon.AddDate(-5, 0, 5))
	require.NoError(t, err)
	require.Empty(t, months, "that month has not ended")
	months, err = s.ExpireImports(t.Context(), noon)
	require.NoError(t, err)
	require.Equal(t, []time.Time{time.Date(2019, 3, 1, 0, 0, 0, 0, time.UTC)}, months)
	require.Equal(t, 3, counted(t, url))
	require.Zero(t, count(t, url, `gpuyard.gpu_samples`))
	require.Zero(t, count(t, url, `gpuyard_store.sample_blocks_imported`))
	require.Zero(t, count(t, url, `gpuyard_store.partitions`))
}

func TestSamplesThatCannotBeRolledUpDoNotExpire(t *testing.T) {
	s, url := migrated(t)
	write(t, s.NewWriter(), tick("a", noon, false))

	failures := map[string]string{
		`SELECT 1 / (count(*) - 1) FROM counted`:                "division by zero",
		`INSERT INTO gpuyard_store.dirty_hours VALUES ($1, $2)`: errNotRolledUp.Error(),
	}
	for extra, reason := range failures {
		countSamples(t, url, extra)
		_, err := s.Expire(t.Context(), noon.Add(99*day), keep)
		require.ErrorContains(t, err, reason)
		require.Equal(t, 1, count(t, url, `gpuyard.gpu_samples`))
	}
}

func TestAnOpenReaderDelaysExpiryButNotRecording(t *testing.T) {
	s, url := migrated(t)
	writer := s.NewWriter()
	write(t, writer, tick("a", noon, false))
	reader, err := s.pool.Begin(t.Context())
	require.NoError(t, err)
	defer reader.Rollback(t.Context()) //nolint:errcheck // it has ended unless the test failed
	_, err = reader.Exec(t.Context(), `SELECT FROM gpuyard.gpu_samples, gpuyard.process_samples`)
	require.NoError(t, err)

	_, err = s.Expire(t.Context(), noon.Add(40*day), keep)
	require.ErrorContains(t, err, "a long query")
	ctx, cancel := context.WithTimeout(t.Context(), testkit.Patience)
	defer cancel()
	_, err = writer.Write(ctx, messages(t, tick("a", noon.Add(39*day), false)))
	require.NoError(t, err, "a new partition must not wait for the reader")

	require.NoError(t, reader.Commit(t.Context()))
	_, err = s.Expire(t.Context(), noon.Add(40*day), keep)
	require.NoError(t, err)
	require.Equal(t, 1, count(t, url, `gpuyard.gpu_samples`))
	require.Equal(t, 1, write(t, writer, tick("b", noon, false)).Stored, "a late event makes the partition again")
}

func TestDeadLettersAreBounded(t *testing.T) {
	s, url := migrated(t)
	testkit.Exec(t, url, `INSERT INTO gpuyard_store.dead_letters (key, time, subject, reason, payload)
		SELECT gen_random_uuid(), now() - n * interval '1 hour', n, '', payload
		FROM generate_series(0, 19) n, (SELECT convert_to(repeat('x', 16 << 20), 'UTF8') AS payload) p`)

	// Of twenty letters of 16 MiB, the newest 16 fit the limit. A month later all are too old.
	for months, want := range []int{16, 0} {
		_, err := s.Expire(t.Context(), time.Now().Add(time.Duration(months)*31*day), keep)
		require.NoError(t, err)
		require.Equal(t, want, count(t, url, `gpuyard_store.dead_letters WHERE subject::int < 16`))
		require.Equal(t, want, count(t, url, `gpuyard_store.dead_letters`))
	}
}
