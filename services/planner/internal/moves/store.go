// Package moves stores the planner's moves, and the GPUs that it has emptied, in a JetStream bucket. It shuts out a planner
// that has been deposed.
//
// Each write succeeds only if nothing else in the bucket was written since this planner's last write. A new leader's
// first act is a write, so from then on no write of the old leader succeeds. A planner acts only on what it has stored.
//
// A record's key is a numbered slot that a later move reuses, so the bucket needs no deletes and does not grow.
package moves

import (
	"context"
	"errors"
	"time"

	"github.com/gpuyard/gpuyard/internal/bus"
)

// MaxRecords bounds the moves that are remembered at once, and the nodes that have a vacancy.
const MaxRecords = 100_000

const (
	bucket        = "GPUYARD_MOVES"
	leaderKey     = "leader"
	slotPrefix    = "slot."
	vacancyPrefix = "vacancy."

	writeTimeout    = 5 * time.Second
	takeOverTimeout = time.Minute
)

// ErrDeposed says that another planner has taken the store over. The write that returned it was not stored.
var ErrDeposed = errors.New("another planner has taken over")

// Store is one leader's copy of the moves, which it keeps in step with the bucket. It is not safe for concurrent use.
type Store struct {
	bucket    *bus.Bucket[value]
	revision  uint64         // of the last write to the bucket
	records   slots[Record]  // by migration id
	vacancies slots[Vacancy] // by node
	err       error          // of the write that failed, if one has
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

// value is what one key holds: the leader's key a Tenure, and a slot's key a Record or a Vacancy. Only that one is
// set. None is for a damaged key.
type value struct {
	*Tenure
	*Record
	Vacancy *Vacancy `json:"vacancy,omitempty"`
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

	s := &Store{
		bucket:    values,
		revision:  snapshot.Revision,
		records:   newSlots[Record](slotPrefix),
		vacancies: newSlots[Vacancy](vacancyPrefix),
	}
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

// restore takes in a stored record or vacancy. It skips a damaged one.
func (s *Store) restore(entry bus.Entry[value]) {
	if r := entry.Value.Record; r != nil {
		s.records.restore(entry.Key, r.Migration.MigrationID, r)
	}
	if v := entry.Value.Vacancy; v != nil {
		s.vacancies.restore(entry.Key, v.Node, v)
	}
}

// Get returns a copy of a move's record.
func (s *Store) Get(id string) (Record, bool) { return s.records.get(id) }

// All yields the records. To change one, copy it and Put the copy.
func (s *Store) All(yield func(*Record) bool) { s.records.all(yield) }

// HasRoom reports whether there is room for so many new moves.
func (s *Store) HasRoom(moves int) bool { return len(s.records.slotOf)+moves <= MaxRecords }

// Put stores a record. After an error the store takes no more writes, since it cannot tell what was stored.
func (s *Store) Put(ctx context.Context, r Record) error {
	slot, key := s.records.find(r.Migration.MigrationID)
	if err := s.write(ctx, key, value{Record: &r}); err != nil {
		return err
	}
	s.records.place(slot, r.Migration.MigrationID, &r)
	return nil
}

// Drop frees a settled record's slot, in memory only. A successor may read the record again, and drops it too.
func (s *Store) Drop(id string) { s.records.drop(id) }

// Vacancy returns a copy of a node's vacancy, which is empty if it has none.
func (s *Store) Vacancy(node string) Vacancy {
	v, _ := s.vacancies.get(node)
	return v
}

// Vacancies yields the vacancies.
func (s *Store) Vacancies(yield func(*Vacancy) bool) { s.vacancies.all(yield) }

// HasRoomOn reports whether a vacancy of this node can be stored.
func (s *Store) HasRoomOn(node string) bool {
	slot, _ := s.vacancies.find(node)
	return slot < MaxRecords
}

// PutVacancy stores a vacancy, as Put does a record.
func (s *Store) PutVacancy(ctx context.Context, v Vacancy) error {
	slot, key := s.vacancies.find(v.Node)
	if err := s.write(ctx, key, value{Vacancy: &v}); err != nil {
		return err
	}
	s.vacancies.place(slot, v.Node, &v)
	return nil
}

// DropVacancy frees a vacancy's slot, as Drop does a record's.
func (s *Store) DropVacancy(node string) { s.vacancies.drop(node) }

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
