// Package moves stores the planner's moves in a JetStream bucket, and fences out a deposed planner.
//
// Every write names the sequence of the write before it in the whole bucket. A new leader's first act is a write,
// so from then on no write of the old one succeeds; and a planner acts only on what it has stored.
// A record's key is a slot that a later move reuses, so the bucket needs no deletes and does not grow.
package moves

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/gpuyard/gpuyard/internal/bus"
)

const (
	bucket     = "GPUYARD_MOVES"
	leaderKey  = "leader"
	slotPrefix = "slot."
	// MaxRecords bounds the moves that are remembered at once.
	MaxRecords   = 100_000
	writeTimeout = 5 * time.Second
)

// ErrDeposed says that another planner has taken the store over. The write that returned it was not stored.
var ErrDeposed = errors.New("another planner has taken over")

// Store is one leader's hold on the moves. It is not safe for concurrent use.
type Store struct {
	bucket   *bus.Bucket[value]
	revision uint64
	slots    []*Record // nil where free
	byID     map[string]int
	broken   error
}

// Tenure is a leader's term, which compares only with others from the same bucket of leases.
type Tenure struct {
	Term          uint64    `json:"term"`
	LeasesCreated time.Time `json:"leases_created"`
}

// value is what one key holds: the leader's key a Tenure, and a slot's key a Record. Only that one is set, and its
// fields are the stored JSON's keys.
type value struct {
	*Tenure
	*Record
}

// TakeOver fences out every planner of an earlier term, and reads the moves.
func TakeOver(ctx context.Context, b *bus.Bus, term uint64) (*Store, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	values, err := bus.OpenBucket[value](ctx, b, bus.BucketConfig{Name: bucket, Timeout: writeTimeout})
	if err != nil {
		return nil, err
	}
	leasesCreated, err := b.LeasesCreated(ctx)
	if err != nil {
		return nil, err
	}
	snapshot, err := values.All(ctx)
	if err != nil {
		return nil, err
	}
	l := &Store{bucket: values, revision: snapshot.Revision, byID: map[string]int{}}
	for _, entry := range snapshot.Entries {
		if entry.Key != leaderKey {
			l.restore(entry)
		} else if last := entry.Value.Tenure; last != nil && last.LeasesCreated.Equal(leasesCreated) && last.Term > term {
			return nil, ErrDeposed
		}
	}
	// This fails if anything was written since the reading began, or a lagging replica answered it.
	return l, l.write(ctx, leaderKey, value{Tenure: &Tenure{Term: term, LeasesCreated: leasesCreated}})
}

func (l *Store) restore(entry bus.Entry[value]) {
	slot, err := strconv.Atoi(strings.TrimPrefix(entry.Key, slotPrefix))
	r := entry.Value.Record
	if err != nil || slot < 0 || slot >= MaxRecords || r == nil {
		return
	}
	for len(l.slots) <= slot {
		l.slots = append(l.slots, nil)
	}
	l.slots[slot], l.byID[r.Migration.MigrationID] = r, slot
}

// Get returns a copy of a move's record.
func (l *Store) Get(id string) (Record, bool) {
	slot, ok := l.byID[id]
	if !ok {
		return Record{}, false
	}
	return *l.slots[slot], true
}

// All yields the records. Change one only through a copy, and Put.
func (l *Store) All(yield func(*Record) bool) {
	for _, r := range l.slots {
		if r != nil && !yield(r) {
			return
		}
	}
}

// Full reports whether there is no room for a new move.
func (l *Store) Full() bool { return len(l.byID) >= MaxRecords }

// Put stores a record. After an error the store takes no more writes, since it cannot tell what was stored.
func (l *Store) Put(ctx context.Context, r Record) error {
	slot, known := l.byID[r.Migration.MigrationID]
	for !known && slot < len(l.slots) && l.slots[slot] != nil {
		slot++
	}
	if err := l.write(ctx, slotPrefix+strconv.Itoa(slot), value{Record: &r}); err != nil {
		return err
	}
	if slot == len(l.slots) {
		l.slots = append(l.slots, nil)
	}
	l.slots[slot], l.byID[r.Migration.MigrationID] = &r, slot
	return nil
}

// Drop frees a settled record's slot. A successor may read the record again, and drops it too.
func (l *Store) Drop(id string) {
	if slot, ok := l.byID[id]; ok {
		l.slots[slot] = nil
		delete(l.byID, id)
	}
}

// Err returns why the store takes no more writes, or nil.
func (l *Store) Err() error { return l.broken }

func (l *Store) write(ctx context.Context, key string, v value) error {
	if l.broken != nil {
		return l.broken
	}
	l.revision, l.broken = l.bucket.SwapIfUnchanged(ctx, key, v, l.revision)
	if errors.Is(l.broken, bus.ErrConflict) {
		l.broken = ErrDeposed
	}
	return l.broken
}
