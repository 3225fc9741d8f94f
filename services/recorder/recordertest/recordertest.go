// Package recordertest gives gpuyard's own tests a database with chosen events in it, stored by the
// recorder's code with no stream in between. The calling package's TestMain is testkit.Main.
package recordertest

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/testkit"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/recorder/internal/store"
)

// Database returns the URL of a new, migrated database that holds the events, rolled up.
func Database(t testing.TB, batch ...events.Event) string {
	t.Helper()
	url := testkit.Database(t)
	withStore(t, url, func(db *store.Store) {
		_, err := db.Migrate(t.Context())
		require.NoError(t, err)
		write(t, db, batch)
		require.NoError(t, db.RollUp(t.Context()))
	})
	return url
}

// DatabaseWithAViewInUse returns a database whose views are still to be replaced, and a user whose open transaction
// has read gpuyard.prices.
func DatabaseWithAViewInUse(t testing.TB) (url string, user *pgx.Conn) {
	t.Helper()
	url = Database(t)
	testkit.Exec(t, url, `DROP TABLE gpuyard_store.definitions`) // as the first release leaves a database

	user, err := pgx.Connect(t.Context(), url)
	require.NoError(t, err)
	t.Cleanup(func() { _ = user.Close(context.Background()) })

	_, err = user.Exec(t.Context(), `BEGIN; SELECT FROM gpuyard.prices`)
	require.NoError(t, err)
	return url, user
}

// Store adds events, and leaves their hours dirty. An event that would be a dead letter fails the test.
func Store(t testing.TB, url string, batch ...events.Event) {
	t.Helper()
	withStore(t, url, func(db *store.Store) { write(t, db, batch) })
}

// RollUp refreshes every dirty hour.
func RollUp(t testing.TB, url string) {
	t.Helper()
	withStore(t, url, func(db *store.Store) { require.NoError(t, db.RollUp(t.Context())) })
}

// RollUpAt refreshes every dirty hour as a recorder would at the time now, with samples still arriving or not.
func RollUpAt(t testing.TB, url string, now time.Time, quiet bool) {
	t.Helper()
	withStore(t, url, func(db *store.Store) { require.NoError(t, db.RollUpAt(t.Context(), now, quiet)) })
}

// Pack packs every day, today's too.
func Pack(t testing.TB, url string) {
	t.Helper()
	options := store.PackOptions{Now: time.Now().AddDate(2, 0, 0), Wait: true}
	withStore(t, url, func(db *store.Store) { require.NoError(t, db.Pack(t.Context(), options)) })
}

// Expire rolls up and drops the live samples of each day, and the imported ones of each month, that ends by before.
func Expire(t testing.TB, url string, before time.Time) {
	t.Helper()
	const century = 36500 * 24 * time.Hour
	withStore(t, url, func(db *store.Store) {
		_, err := db.Expire(t.Context(), before, store.Retention{Requests: century, Events: century})
		require.NoError(t, err)
		_, err = db.ExpireImports(t.Context(), before)
		require.NoError(t, err)
	})
}

func withStore(t testing.TB, url string, use func(*store.Store)) {
	db, err := store.Open(t.Context(), url, 1)
	require.NoError(t, err)
	defer db.Close()
	use(db)
}

// batchEvents is the size of a recorder's batch.
const batchEvents = 2048

func write(t testing.TB, db *store.Store, batch []events.Event) {
	writer := db.NewWriter()
	for part := range slices.Chunk(batch, batchEvents) {
		messages := make([]store.Message, len(part))
		for i, e := range part {
			body, err := events.Marshal(e)
			require.NoError(t, err)
			messages[i] = store.Message{Subject: events.Subject(e), Body: body}
		}

		result, err := writer.Write(t.Context(), messages)
		require.NoError(t, err)
		for _, letter := range result.Dead {
			require.FailNow(t, "an event cannot be stored", "%s: %s", letter.Subject, letter.Reason)
		}
	}
}
