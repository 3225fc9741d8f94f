// Package moves stores the planner's moves in a JetStream bucket, and shuts out a planner that has been deposed.
//
// Each write succeeds only if nothing else in the bucket was written since this planner's last write. A new leader's
// first act is a write, so from then on no write of the old leader succeeds. A planner acts only on what it has stored.
//
// A record's key is a numbered slot that a later move reuses, so the bucket needs no deletes and does not grow.
package moves

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gpuyard/gpuyard/internal/bus"
)

// MaxRecords bounds the moves that are remembered at once.
const MaxRecords = 100_000

const (
	bucket     = "GPUYARD_MOVES"
	leaderKey  = "leader"
	slotPrefix = "slot."

	writeTimeout    = 5 * time.Second
	takeOverTimeout = time.Minute
)

// ErrDeposed says that another planner has taken the store over. The write that returned it was not stored.
var ErrDeposed = errors.New("another planner has taken over")

// Store is one leader's copy of the moves, which it keeps in step with the bucket. It is not safe for concurrent use.
type Store struct {
	bucket   *bus.Bucket[value]
	revision uint64         // of the last write to the bucket
	slots    []*Record      // nil where free
	slotOf   map[string]int // by migration id
	err      error          // of the write that failed, if one has
}

// Tenure is a leader's term, with the creation time of the bucket of leases that gave it.
type Tenure struct {
	Term          uint64    `json:"term"`
	LeasesCreated time.Time `json:"leases_created"`
}

// supersedes reports whether t came after other. Terms from different buckets of leases do not compare.
func (t Tenure) supersedes(other Tenure) bool {
	return t.LeasesCreated.Equal(other.LeasesCreated) && t.Term > other.Term
}

// value is what one key holds: the leader's key a Tenure, and a slot's key a Record. Only that one is set, and its
// fields are the stored JSON's keys. Neither is set for a damaged key.
type value struct {
	*Tenure
	*Record
}

// TakeOver reads the moves, and shuts out every planner of an earlier term. It fails with ErrDeposed if a planner of a
// later term has already taken over.
func TakeOver(ctx context.Context, b *bus.Bus, term uint64) (*Store, error) {
	ctx, cancel := context.WithTimeout(ctx, takeOverTimeout)
	defer cancel()

	values, err := bus.OpenBucket[value](ctx, b, bus.BucketConfig{Name: bucket, Timeout: writeTimeout})
	if err != nil {
		return nil, err
	}
	leasesCreated, err := b.LeasesCreated(ctx)
	if err != nil {
		return nil, err
	}
	own := Tenure{Term: term, LeasesCreated: leasesCreated}

	snapshot, err := values.All(ctx)
	if err != nil {
		return nil, err
	}

	s := &Store{bucket: values, revision: snapshot.Revision, slotOf: map[string]int{}}
	for _, entry := range snapshot.Entries {
		switch {
		case entry.Key != leaderKey:
			s.restore(entry)
		case entry.Value.Tenure != nil && entry.Value.supersedes(own):
			return nil, ErrDeposed
		}
	}

	// This fails if anything was written since the reading began, or if a lagging replica answered the reading.
	return s, s.write(ctx, leaderKey, value{Tenure: &own})
}

// restore takes in a stored record. It skips a damaged one, and a key that names no slot.
func (s *Store) restore(entry bus.Entry[value]) {
	slot, err := strconv.Atoi(strings.TrimPrefix(entry.Key, slotPrefix))
	if err != nil || slot < 0 || slot >= MaxRecords || entry.Value.Record == nil {
		return
	}
	s.place(slot, entry.Value.Record)
}

// place puts a record in a slot, in memory only.
func (s *Store) place(slot int, r *Record) {
	for len(s.slots) <= slot {
		s.slots = append(s.slots, nil)
	}

	s.slots[slot] = r
	s.slotOf[r.Migration.MigrationID] = slot
}

// Get returns a copy of a move's record.
func (s *Store) Get(id string) (Record, bool) {
	slot, ok := s.slotOf[id]
	if !ok {
		return Record{}, false
	}
	return *s.slots[slot], true
}

// All yields the records. To change one, copy it and Put the copy.
func (s *Store) All(yield func(*Record) bool) {
	for _, r := range s.slots {
		if r != nil && !yield(r) {
			return
		}
	}
}

// Full reports whether there is no room for a new move.
func (s *Store) Full() bool { return len(s.slotOf) >= MaxRecords }

// Put stores a record. After an error the store takes no more writes, since it cannot tell what was stored.
func (s *Store) Put(ctx context.Context, r Record) error {
	slot, known := s.slotOf[r.Migration.MigrationID]
	if !known {
		slot = s.firstFreeSlot()
	}

	if err := s.write(ctx, slotPrefix+strconv.Itoa(slot), value{Record: &r}); err != nil {
		return err
	}
	s.place(slot, &r)
	return nil
}

func (s *Store) firstFreeSlot() int {
	if slot := slices.Index(s.slots, nil); slot >= 0 {
		return slot
	}
	return len(s.slots)
}

// Drop frees a settled record's slot, in memory only. A successor may read the record again, and drops it too.
func (s *Store) Drop(id string) {
	if slot, ok := s.slotOf[id]; ok {
		s.slots[slot] = nil
		delete(s.slotOf, id)
	}
}

// Err returns why the store takes no more writes, or nil.
func (s *Store) Err() error { return s.err }

// write stores a value, unless another planner has written anything since this one last did.
func (s *Store) write(ctx context.Context, key string, v value) error {
	if s.err != nil {
		return s.err
	}

	s.revision, s.err = s.bucket.SwapIfUnchanged(ctx, key, v, s.revision)
	if errors.Is(s.err, bus.ErrConflict) {
		s.err = ErrDeposed
	}
	return s.err
}
