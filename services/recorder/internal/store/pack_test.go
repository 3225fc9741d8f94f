package store

import (
	"context"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/gpuyard/gpuyard/internal/testkit"
	"github.com/gpuyard/gpuyard/libs/events"
)

// everyDay takes each day of these tests.
var everyDay = PackOptions{Now: noon.Add(100 * day), Wait: true}

func packAll(t *testing.T, s *Store) {
	t.Helper()
	require.NoError(t, s.Pack(t.Context(), everyDay))
}

// toPlainTables moves what is in the written blocks to the first release's tables.
const toPlainTables = `
	INSERT INTO gpuyard_store.gpu_samples
	SELECT time, device, interval_ms, utilization_percent, memory_used_bytes, memory_total_bytes, memory_copy_percent, sm_active_percent,
		tensor_active_percent, power_watts, energy_joules, temperature_celsius, sm_clock_mhz, memory_clock_mhz, allocated, imported, health
	FROM gpuyard_store.gpu_rows;
	INSERT INTO gpuyard_store.process_samples
	SELECT time, holding, interval_ms, process_id, memory_used_bytes, utilization_percent, imported
	FROM gpuyard_store.owner_rows WHERE process_id IS NOT NULL;
	INSERT INTO gpuyard_store.allocation_samples
	SELECT time, holding, interval_ms, imported FROM gpuyard_store.owner_rows WHERE process_id IS NULL;
	INSERT INTO gpuyard_store.trends SELECT (jsonb_populate_record(NULL::gpuyard_store.trends, to_jsonb(t))).* FROM gpuyard.trends t;

	INSERT INTO gpuyard_store.samples_ids SELECT time, id FROM gpuyard_store.sample_blocks_live WHERE id IS NOT NULL;
	INSERT INTO gpuyard_store.trends_ids SELECT time, id FROM gpuyard_store.trend_blocks_live WHERE id IS NOT NULL;
	INSERT INTO gpuyard_store.imports_ids
	SELECT time, id FROM gpuyard_store.sample_blocks_imported WHERE id IS NOT NULL
	UNION ALL SELECT time, id FROM gpuyard_store.trend_blocks_imported WHERE id IS NOT NULL;

	UPDATE gpuyard_store.holdings h SET last_seen = e.last_sample, open_until = NULL
	FROM gpuyard_store.exact_holdings e WHERE e.key = h.key;
	TRUNCATE gpuyard_store.sample_blocks, gpuyard_store.trend_blocks`

// storeAsTheFirstRelease leaves the samples that have been written as they are just after a migration from that release.
func storeAsTheFirstRelease(t *testing.T, s *Store, url string) {
	t.Helper()
	inTx := func(work func(context.Context, pgx.Tx, partition) error, p partition) {
		require.NoError(t, pgx.BeginFunc(t.Context(), s.pool, func(tx pgx.Tx) error { return work(t.Context(), tx, p) }))
	}

	var all []partition
	for _, h := range histories {
		partitions, err := s.listPartitions(t.Context(), h.written, "true")
		require.NoError(t, err)
		for _, p := range partitions {
			inTx(createPartition, h.plain.partitionAt(p.start()))
		}
		all = append(all, partitions...)
	}

	testkit.Exec(t, url, toPlainTables)
	for _, p := range all {
		inTx(dropIfEmpty, p)
	}
	_, err := s.Migrate(t.Context())
	require.NoError(t, err)
}

func partitionsOf(t *testing.T, url string) []string {
	return testkit.Value[[]string](t, url, `SELECT ARRAY(
		SELECT series || to_char(starts AT TIME ZONE 'UTC', ' MM-DD') FROM gpuyard_store.partitions ORDER BY 1)`)
}

func TestPackingTakesClosedDaysThatHaveSettled(t *testing.T) {
	s, url := migrated(t)
	write(t, s.NewWriter(), tick("a", noon, false), tick("a", noon.Add(day), false), tick("a", noon.Add(day), true))

	require.NoError(t, s.Pack(t.Context(), PackOptions{Now: noon.Add(day), Settle: time.Hour}))
	require.Equal(t, []string{"written imports 03-01", "written samples 03-10", "written samples 03-11"}, partitionsOf(t, url))

	require.NoError(t, s.Pack(t.Context(), PackOptions{Now: noon.Add(day), Wait: true}))
	require.Equal(t, []string{"packed imports 03-01", "packed samples 03-10", "written samples 03-11"}, partitionsOf(t, url))
}

func TestEveryReportIsTheSameBeforeDuringAndAfterAnUpgradeThatIsStopped(t *testing.T) {
	s, url := migrated(t)
	var all []events.Event
	for hour := range 30 {
		at := noon.Add(time.Duration(hour) * time.Hour)
		all = append(all, measured("a", at, false), measured("b", at.Add(time.Second), false), measured("file", at, true))
	}
	write(t, s.NewWriter(), all...)

	answers := func() []string {
		return append(contents(t, url), testkit.Value[[]string](t, url, `SELECT ARRAY(
			SELECT v::text FROM gpuyard.gpus v
			UNION ALL SELECT v::text FROM gpuyard.usage($1, $2) v
			UNION ALL SELECT v::text FROM gpuyard.coverage($1::timestamptz + interval '20.5 hours', $2) v
			UNION ALL SELECT v::text FROM gpuyard.series($1, $2, '10 minutes', of_gpu => 'a/GPU-0') v
			ORDER BY 1)`, noon, noon.Add(2*day))...)
	}
	want := answers()
	storeAsTheFirstRelease(t, s, url)
	require.Equal(t, want, answers())
	require.Len(t, upkeepOf(t, url), 3)

	// The upgrade does the first day and a window of the second, and then stops at this lock.
	gate, err := s.pool.Begin(t.Context())
	require.NoError(t, err)
	defer gate.Rollback(t.Context()) //nolint:errcheck // it has ended unless the test failed
	ctx, kill := context.WithCancel(t.Context())
	defer kill()
	options := everyDay
	options.Done = func(string) {
		_, err = gate.Exec(ctx, `SELECT FROM gpuyard_store.samples_ids WHERE time = $1 FOR UPDATE`, noon.Add(20*time.Hour))
	}

	var upgrading errgroup.Group
	upgrading.Go(func() error { return s.Pack(ctx, options) })
	testkit.AwaitValue(t, 1, url, `SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'transactionid' AND datname = current_database()`)
	require.Equal(t, want, answers())
	require.ErrorIs(t, s.Pack(t.Context(), PackOptions{}), ErrBusy)

	kill()
	require.ErrorIs(t, upgrading.Wait(), context.Canceled)
	require.NoError(t, err)
	require.NoError(t, gate.Rollback(t.Context()))
	require.Equal(t, want, answers())
	require.Len(t, upkeepOf(t, url), 2)

	packAll(t, s)
	require.Equal(t, want, answers())
	require.Empty(t, upkeepOf(t, url))
	require.False(t, testkit.Value[bool](t, url, `SELECT `+viewsReadPlainTables))
}

func TestADayIsNotUpgradedBeforeItsRepair(t *testing.T) {
	s, url := migrated(t)
	write(t, s.NewWriter(), tick("a", noon.Add(-day), false), tick("a", noon, false))
	storeAsTheFirstRelease(t, s, url)
	testkit.Exec(t, url, listDays)

	packAll(t, s)
	require.Equal(t, []string{"packed samples 03-09", "samples 03-10"}, partitionsOf(t, url))
}

func TestAnOlderSnapshotKeepsItsRowsAndALateEventIsNotDropped(t *testing.T) {
	s, url := migrated(t)
	writer := s.NewWriter()
	write(t, writer, tick("a", noon, false))

	reader, err := s.pool.BeginTx(t.Context(), pgx.TxOptions{IsoLevel: pgx.RepeatableRead})
	require.NoError(t, err)
	defer reader.Rollback(t.Context()) //nolint:errcheck // it has ended unless the test failed
	_, err = reader.Exec(t.Context(), `SELECT 1`)
	require.NoError(t, err)

	wait, _ := packUntilItWaitsFor(t, s, reader)
	write(t, writer, tick("a", noon.Add(time.Minute), false))

	var seen int
	require.NoError(t, reader.QueryRow(t.Context(), `SELECT count(*) FROM gpuyard.gpu_samples`).Scan(&seen))
	require.Equal(t, 1, seen)
	require.NoError(t, reader.Rollback(t.Context()))

	require.NoError(t, wait())
	require.Equal(t, []string{"packed samples 03-10"}, partitionsOf(t, url))
	require.Equal(t, 2, count(t, url, `gpuyard.gpu_samples`))
}

func TestAWriterNoticesThatAnotherProcessDroppedItsLayouts(t *testing.T) {
	s, url := migrated(t)
	writer := s.NewWriter()
	write(t, writer, tick("a", noon, false))

	other := open(t, url)
	packAll(t, other)
	write(t, other.NewWriter(), tick("b", noon, false))

	write(t, writer, tick("a", noon.Add(time.Minute), false))
	require.Equal(t, 3, count(t, url, `gpuyard.process_samples`))
}

func TestLayoutsExpireWithTheirBlocks(t *testing.T) {
	s, url := migrated(t)
	write(t, s.NewWriter(), tick("a", noon, false))
	packAll(t, s)
	write(t, s.NewWriter(), tick("b", noon, false), tick("a", noon.Add(2*day), false))

	_, err := s.Expire(t.Context(), noon.Add(keep.Samples+2*day), keep)
	require.NoError(t, err)
	require.Equal(t, 1, count(t, url, `gpuyard.process_samples`))
	require.Equal(t, 1, count(t, url, `gpuyard_store.gpu_layouts`))
	require.Equal(t, 2, count(t, url, `gpuyard_store.layout_keys`))
}
