// Package ledger stores the planner's moves in a JetStream bucket, and fences out a deposed planner.
//
// Every write names the sequence of the write before it in the whole bucket. A new leader's first act is a write,
// so from then on no write of the old one succeeds; and a planner acts only on what it has stored.
// A record's key is a slot that a later move reuses, so the bucket needs no deletes and does not grow.
package ledger

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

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

// ErrDeposed says that another planner has taken the ledger over. The write that returned it was not stored.
var ErrDeposed = errors.New("another planner has taken over")

// Ledger is one leader's hold on the moves. It is not safe for concurrent use.
type Ledger struct {
	js       jetstream.JetStream
	sequence uint64
	slots    []*Record // nil where free
	byID     map[string]int
	broken   error
}

// tenure is a term, which compares only with others from the same bucket of leases.
type tenure struct {
	Term          uint64    `json:"term"`
	LeasesCreated time.Time `json:"leases_created"`
}

// TakeOver fences out every planner of an earlier term, and reads the moves.
func TakeOver(ctx context.Context, b *bus.Bus, term uint64) (*Ledger, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	kv, err := b.KV(ctx, jetstream.KeyValueConfig{Bucket: bucket})
	if err != nil {
		return nil, err
	}
	leases, err := b.JetStream().Stream(ctx, "KV_GPUYARD_LEADERS")
	if err != nil {
		return nil, fmt.Errorf("look up the leases: %w", err)
	}
	own := tenure{term, leases.CachedInfo().Created}
	l := &Ledger{js: b.JetStream(), byID: map[string]int{}}
	last, err := l.read(ctx, kv)
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", bucket, err)
	}
	if last.LeasesCreated.Equal(own.LeasesCreated) && last.Term > own.Term {
		return nil, ErrDeposed
	}
	// This fails if anything was written since the reading began, or a lagging replica answered it.
	return l, write(ctx, l, leaderKey, own)
}

func (l *Ledger) read(ctx context.Context, kv jetstream.KeyValue) (last tenure, err error) {
	watcher, err := kv.WatchAll(ctx)
	if err != nil {
		return last, err
	}
	defer func() { _ = watcher.Stop() }()
	for {
		select {
		case <-ctx.Done():
			return last, ctx.Err()
		case entry, ok := <-watcher.Updates():
			if !ok {
				return last, errors.New("the reading was cut short")
			} else if entry == nil {
				return last, l.allowForPurge(ctx)
			}
			if l.sequence = entry.Revision(); entry.Key() == leaderKey {
				_ = json.Unmarshal(entry.Value(), &last) // a damaged entry fences nobody
			} else {
				l.restore(entry)
			}
		}
	}
}

// allowForPurge finds the sequence of a bucket that an operator has emptied.
func (l *Ledger) allowForPurge(ctx context.Context) error {
	stream, err := l.js.Stream(ctx, "KV_"+bucket)
	if err == nil && stream.CachedInfo().State.Msgs == 0 {
		l.sequence = stream.CachedInfo().State.LastSeq
	}
	return err
}

func (l *Ledger) restore(entry jetstream.KeyValueEntry) {
	slot, err := strconv.Atoi(strings.TrimPrefix(entry.Key(), slotPrefix))
	r := new(Record)
	if err != nil || slot < 0 || slot >= MaxRecords || json.Unmarshal(entry.Value(), r) != nil {
		return
	}
	for len(l.slots) <= slot {
		l.slots = append(l.slots, nil)
	}
	l.slots[slot], l.byID[r.Migration.MigrationID] = r, slot
}

// Get returns a copy of a move's record.
func (l *Ledger) Get(id string) (Record, bool) {
	slot, ok := l.byID[id]
	if !ok {
		return Record{}, false
	}
	return *l.slots[slot], true
}

// All yields the records. Change one only through a copy, and Put.
func (l *Ledger) All(yield func(*Record) bool) {
	for _, r := range l.slots {
		if r != nil && !yield(r) {
			return
		}
	}
}

// Full reports whether there is no room for a new move.
func (l *Ledger) Full() bool { return len(l.byID) >= MaxRecords }

// Put stores a record. After an error the ledger takes no more writes, since it cannot tell what was stored.
func (l *Ledger) Put(ctx context.Context, r Record) error {
	slot, known := l.byID[r.Migration.MigrationID]
	for !known && slot < len(l.slots) && l.slots[slot] != nil {
		slot++
	}
	if err := write(ctx, l, slotPrefix+strconv.Itoa(slot), &r); err != nil {
		return err
	}
	if slot == len(l.slots) {
		l.slots = append(l.slots, nil)
	}
	l.slots[slot], l.byID[r.Migration.MigrationID] = &r, slot
	return nil
}

// Drop frees a settled record's slot. A successor may read the record again, and drops it too.
func (l *Ledger) Drop(id string) {
	if slot, ok := l.byID[id]; ok {
		l.slots[slot] = nil
		delete(l.byID, id)
	}
}

// Err returns why the ledger takes no more writes, or nil.
func (l *Ledger) Err() error { return l.broken }

func write[T any](ctx context.Context, l *Ledger, key string, value T) error {
	body, err := json.Marshal(value)
	if err != nil || l.broken != nil {
		return errors.Join(err, l.broken)
	}
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	ack, err := l.js.Publish(ctx, "$KV."+bucket+"."+key, body, jetstream.WithExpectLastSequence(l.sequence), jetstream.WithRetryAttempts(0))
	if api, ok := errors.AsType[*jetstream.APIError](err); ok && api.ErrorCode == jetstream.JSErrCodeStreamWrongLastSequence {
		l.broken = ErrDeposed
	} else if err != nil {
		l.broken = fmt.Errorf("write %s: %w", bucket, err)
	} else {
		l.sequence = ack.Sequence
	}
	return l.broken
}
