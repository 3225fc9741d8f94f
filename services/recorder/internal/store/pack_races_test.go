package store

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/gpuyard/gpuyard/internal/testkit"
)

// begin opens a transaction on a connection of its own, and runs a statement in it.
func begin(t *testing.T, url, sql string) pgx.Tx {
	conn, err := pgx.Connect(t.Context(), url)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close(context.Background()) })

	tx, err := conn.Begin(t.Context())
	require.NoError(t, err)
	_, err = tx.Exec(t.Context(), sql)
	require.NoError(t, err)
	return tx
}

// packUntilItWaitsFor starts packing every day, and returns once that waits for a user's transaction.
func packUntilItWaitsFor(t *testing.T, s *Store, user pgx.Tx) (wait func() error, again <-chan []int) {
	waiting := make(chan []int, 100)
	options := everyDay
	options.Waiting = func(pids []int) { waiting <- pids }

	var packing errgroup.Group
	packing.Go(func() error { return s.Pack(t.Context(), options) })
	awaitWaitFor(t, waiting, user)
	return packing.Wait, waiting
}

func awaitWaitFor(t *testing.T, waiting <-chan []int, user pgx.Tx) {
	for !slices.Contains(testkit.Receive(t, waiting), int(user.Conn().PgConn().PID())) {
		t.Log("packing waits for another transaction first")
	}
}

// A transaction that holds its locks already does not learn of a new partition.
func TestAnOpenTransactionThatHasReadTheViewsKeepsItsRows(t *testing.T) {
	s, url := migrated(t)
	write(t, s.NewWriter(), tick("a", noon, false))

	const countSamples = `SELECT count(*) FROM gpuyard.gpu_samples`
	user := begin(t, url, countSamples)
	requireSample := func() {
		var seen int
		require.NoError(t, user.QueryRow(t.Context(), countSamples).Scan(&seen))
		require.Equal(t, 1, seen)
	}
	requireSample()

	wait, _ := packUntilItWaitsFor(t, s, user)
	requireSample()

	require.NoError(t, user.Commit(t.Context()))
	require.NoError(t, wait())
	require.Equal(t, []string{"packed samples 03-10"}, partitionsOf(t, url))
}

func TestPackingThatWaitsOutlastsAQueryThatIsInTheWayOfTheDrop(t *testing.T) {
	s, url := migrated(t)
	write(t, s.NewWriter(), tick("a", noon, false))
	user := begin(t, url, `SELECT FROM gpuyard_store.sample_blocks_live_written`)

	wait, waiting := packUntilItWaitsFor(t, s, user)
	later := begin(t, url, `SELECT FROM gpuyard_store.sample_blocks_live_written`)
	require.NoError(t, user.Commit(t.Context()))

	// Packing announces a second wait once its attempt to lock the tables has failed.
	awaitWaitFor(t, waiting, later)
	require.NoError(t, later.Commit(t.Context()))
	require.NoError(t, wait())
	require.Equal(t, []string{"packed samples 03-10"}, partitionsOf(t, url))
}

func TestNoFurtherDayIsMovedWhileOneCannotBeDropped(t *testing.T) {
	s, url := migrated(t)
	write(t, s.NewWriter(), tick("a", noon, false), tick("a", noon.Add(day), false))
	begin(t, url, `SELECT FROM gpuyard_store.sample_blocks_live_written`)

	require.ErrorIs(t, s.Pack(t.Context(), PackOptions{Now: everyDay.Now, Patience: time.Millisecond}), errTablesInUse)
	require.Equal(t, []string{"packed samples 03-10", "written samples 03-10", "written samples 03-11"}, partitionsOf(t, url))
}

// An emptied partition is just what autovacuum takes, with this lock. It gives way only after a wait of a second.
func TestWaitingForAVacuumOfAnEmptiedDayHoldsUpNoReaderOrWriter(t *testing.T) {
	s, url := migrated(t)
	writer := s.NewWriter()
	write(t, writer, tick("a", noon, false), tick("a", noon.Add(day), false))
	vacuum := begin(t, url, `LOCK gpuyard_store.sample_blocks_live_written_20240310 IN SHARE UPDATE EXCLUSIVE MODE`)

	var packing errgroup.Group
	packing.Go(func() error { return s.Pack(t.Context(), PackOptions{Now: noon.Add(day), Wait: true}) })
	testkit.AwaitValue(t, true, url, `SELECT EXISTS (SELECT FROM pg_stat_activity
		WHERE datname = current_database() AND wait_event = 'relation' AND query_start < now() - interval '1 second')`)
	write(t, writer, tick("a", noon.Add(day+time.Minute), false))
	require.Equal(t, 3, count(t, url, `gpuyard.gpu_samples`))

	require.NoError(t, vacuum.Commit(t.Context()))
	require.NoError(t, packing.Wait())
}

func TestADuplicateIsKnownThoughItsUpgradeBeginsDuringTheCheck(t *testing.T) {
	s, url := migrated(t)
	stored := tick("a", noon, false)
	write(t, s.NewWriter(), stored)
	storeAsTheFirstRelease(t, s, url)
	run := []entry{newEntry(stored, nil, nil)}

	tx := begin(t, url, `SELECT`)
	elsewhere, err := s.observePartitions(t.Context(), tx, run)
	require.NoError(t, err)
	require.NoError(t, tx.Commit(t.Context()))
	packAll(t, s)

	found, err := findStored(t.Context(), begin(t, url, `SELECT`), run, elsewhere)
	require.NoError(t, err)
	require.True(t, found[run[0].key.digest()])
}

func TestTheSearchForDuplicatesKeepsNoOtherEventsIDs(t *testing.T) {
	s, url := migrated(t)
	stored := tick("a", noon, false)
	write(t, s.NewWriter(), stored, tick("b", noon, false), tick("c", noon, false))
	packAll(t, s)

	run := []entry{newEntry(stored, nil, nil)}
	found, err := findStored(t.Context(), begin(t, url, `SELECT`), run, liveSamples.series())
	require.NoError(t, err)
	require.Equal(t, map[digestKey]bool{run[0].key.digest(): true}, found)
}

// These are the statements with which that release begins a batch. After a mismatch it finds the newer schema, and stops.
func TestTheFirstReleasesRecorderCanBeginNoBatch(t *testing.T) {
	s, _ := migrated(t)
	for _, table := range []string{"samples_ids", "imports_ids", "trends_ids", "routing_ids", "control_ids"} {
		for _, statement := range []string{
			`COPY gpuyard_store.` + table + ` ("time", "id") FROM STDIN (FORMAT binary)`,
			`INSERT INTO gpuyard_store.` + table + ` (time, id)
				SELECT * FROM unnest('{}'::timestamptz[], '{}'::uuid[]) ORDER BY 1, 2 ON CONFLICT DO NOTHING RETURNING time, id`,
		} {
			err := s.pool.AcquireFunc(t.Context(), func(conn *pgxpool.Conn) error {
				_, err := conn.Conn().PgConn().CopyFrom(t.Context(), strings.NewReader(""), statement)
				return err
			})
			require.Equal(t, undefinedColumn, sqlState(err), statement)
			require.True(t, IsSchemaMismatch(err))
		}
	}
}
