package moves

import (
	"context"
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/testkit"
	"github.com/gpuyard/gpuyard/libs/events"
)

// leased returns a connection to a server that has the bucket of leases.
func leased(t *testing.T) *bus.Bus {
	b := testkit.Bus(t)
	require.NoError(t, b.Lead(t.Context(), "planner", func(context.Context, uint64) error { return nil }))
	return b
}

func takeOver(t *testing.T, b *bus.Bus, term uint64) *Store {
	store, err := TakeOver(t.Context(), b, term)
	require.NoError(t, err)
	return store
}

func record(id string) Record { return Record{Migration: events.Migration{MigrationID: id}} }

func ids(store *Store) (ids []string) {
	for r := range store.All {
		ids = append(ids, r.Migration.MigrationID)
	}
	return ids
}

func TestADeposedLeaderCannotWriteOrReturn(t *testing.T) {
	t.Parallel()
	b := leased(t)
	old := takeOver(t, b, 1)
	require.NoError(t, old.Put(t.Context(), record("a")))

	successor := takeOver(t, b, 2)
	require.ErrorIs(t, old.Put(t.Context(), record("b")), ErrDeposed)
	_, err := TakeOver(t.Context(), b, 1)
	require.ErrorIs(t, err, ErrDeposed)

	require.NoError(t, successor.Put(t.Context(), record("c")))
	assert.Equal(t, []string{"a", "c"}, ids(takeOver(t, b, 3)))
}

func TestSlotsAreReused(t *testing.T) {
	t.Parallel()
	b := leased(t)
	store := takeOver(t, b, 1)
	for _, id := range []string{"a", "b", "a"} {
		require.NoError(t, store.Put(t.Context(), record(id)))
	}

	store.Drop("a")
	require.NoError(t, store.Put(t.Context(), record("c")))
	assert.Equal(t, []string{"c", "b"}, ids(takeOver(t, b, 2)))
}

func TestALeaderComesBackAfterTheBucketsAreEmptied(t *testing.T) {
	t.Parallel()
	b := leased(t)
	require.NoError(t, takeOver(t, b, 50).Put(t.Context(), record("a")))

	require.NoError(t, b.JetStream().DeleteKeyValue(t.Context(), "GPUYARD_LEADERS"))
	require.NoError(t, b.Lead(t.Context(), "planner", func(context.Context, uint64) error { return nil }))
	assert.Equal(t, []string{"a"}, ids(takeOver(t, b, 1)), "terms start again with the leases")

	stream, err := b.JetStream().Stream(t.Context(), "KV_"+bucket)
	require.NoError(t, err)
	require.NoError(t, stream.Purge(t.Context()))
	assert.Empty(t, ids(takeOver(t, b, 2)))
}

func TestKeysAndValuesKeepTheirStoredForm(t *testing.T) {
	t.Parallel()
	b := leased(t)
	require.NoError(t, takeOver(t, b, 7).Put(t.Context(), record("a")))

	raw, err := bus.OpenRawBucket(t.Context(), b, bus.BucketConfig{Name: "GPUYARD_MOVES"})
	require.NoError(t, err)
	leader, err := raw.Get(t.Context(), "leader")
	require.NoError(t, err)
	assert.Regexp(t, `^\{"term":7,"leases_created":"[^"]+"\}$`, string(leader.Value))

	slot, err := raw.Get(t.Context(), "slot.0")
	require.NoError(t, err)
	want, err := json.Marshal(record("a"))
	require.NoError(t, err)
	assert.Equal(t, want, slot.Value)
}
