package ledger

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/admission/internal/decide"
)

const (
	// parallelCalls limits the calls to the store that one Sync has open.
	parallelCalls = 4
	// checksPerSync entries are compared with the store on each Sync, to find a late write by a former leader.
	checksPerSync = 8
)

// entryStorage tracks what the store has of one node's entry.
type entryStorage struct {
	node string
	// calling is held across each call to the store. It is taken before Ledger.mu, which guards the fields below.
	calling sync.Mutex

	revision      uint64 // the store's
	storedVersion uint64 // the state's version of the entry that the store has
	epoch         uint64 // grows each time that the entry is loaded, which discards its unstored changes
}

// change is a version of an entry that must reach the store.
type change struct {
	storage *entryStorage
	version uint64
	epoch   uint64 // in which it was made
}

// write is an entry as it is about to be stored.
type write struct {
	stored  Stored
	version uint64
	events  []*events.Grant // the entry's unpublished ones
}

// Sync stores every change that nobody waited for, and compares a few entries with the store.
func (l *Ledger) Sync(ctx context.Context) error {
	l.mu.Lock()
	nodes := l.state.Nodes()
	changes := l.unstoredChanges(nodes)
	var toCheck []*entryStorage
	for range min(checksPerSync, len(nodes)) {
		l.lastCheck = (l.lastCheck + 1) % len(nodes)
		toCheck = append(toCheck, l.storageOf(nodes[l.lastCheck]))
	}
	l.mu.Unlock()

	var calls errgroup.Group
	calls.SetLimit(parallelCalls)
	for _, c := range changes {
		calls.Go(func() error { return l.commit(ctx, c) })
	}
	for _, storage := range toCheck {
		calls.Go(func() error { return l.reloadIfNewer(ctx, storage) })
	}
	return calls.Wait()
}

// storageOf finds or adds a node's entryStorage. The caller holds l.mu.
func (l *Ledger) storageOf(node string) *entryStorage {
	if l.storage[node] == nil {
		l.storage[node] = &entryStorage{node: node}
	}
	return l.storage[node]
}

// unstoredChanges returns a change for each of these nodes whose entry is ahead of the store. The caller holds l.mu.
func (l *Ledger) unstoredChanges(nodes []string) []change {
	var changes []change
	for _, node := range nodes {
		storage := l.storageOf(node)
		if _, version := l.state.Entry(node); version > storage.storedVersion {
			changes = append(changes, change{storage: storage, version: version, epoch: storage.epoch})
		}
	}
	return changes
}

// commit stores the entry as it is now, unless another call has already stored the change. After a failure other
// than a conflict the change stays in memory: the write may have landed, and the next one finds out.
func (l *Ledger) commit(ctx context.Context, c change) error {
	storage := c.storage
	storage.calling.Lock()
	defer storage.calling.Unlock()

	w, err := l.prepareWrite(c)
	if w == nil {
		return err
	}

	revision, err := l.Store.Swap(ctx, w.stored)
	if errors.Is(err, ErrConflict) {
		return errors.Join(err, l.reload(ctx, storage))
	}
	if err != nil {
		return fmt.Errorf("store the ledger: %w", err)
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	storage.revision = revision
	storage.storedVersion = w.version
	l.setOutbox(storage.node, w.events)
	return nil
}

// prepareWrite returns no write if the change is already stored, and ErrConflict if it has been discarded.
func (l *Ledger) prepareWrite(c change) (*write, error) {
	l.mu.Lock()
	defer l.mu.Unlock()

	storage := c.storage
	if c.epoch != storage.epoch {
		return nil, ErrConflict
	}
	if storage.storedVersion >= c.version {
		return nil, nil
	}

	entry, version := l.state.Entry(storage.node)
	body, err := json.Marshal(entry)
	if err != nil {
		return nil, err
	}
	return &write{
		stored:  Stored{Node: storage.node, Body: body, Revision: storage.revision},
		version: version,
		events:  slices.Clone(entry.Unpublished),
	}, nil
}

// reload replaces an entry with the stored one. The caller holds storage.calling.
func (l *Ledger) reload(ctx context.Context, storage *entryStorage) error {
	stored, err := l.Store.Get(ctx, storage.node)
	if err != nil {
		return err
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	return l.load(storage, stored)
}

// reloadIfNewer replaces an entry with the stored one if the store has a revision that this ledger does not know.
func (l *Ledger) reloadIfNewer(ctx context.Context, storage *entryStorage) error {
	storage.calling.Lock()
	defer storage.calling.Unlock()

	stored, err := l.Store.Get(ctx, storage.node)
	if err != nil {
		return err
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	if stored.Revision <= storage.revision {
		return nil
	}
	return l.load(storage, stored)
}

// load puts a stored entry into the state, and its events into the outbox. The caller holds l.mu.
func (l *Ledger) load(storage *entryStorage, stored Stored) error {
	entry, ok := decodeEntry(stored)
	if !ok {
		return fmt.Errorf("the ledger entry of node %q is damaged: "+
			"remove it with `nats kv del %s %s`; running jobs then resume their grants",
			storage.node, bucket, key(storage.node))
	}

	l.state.Load(storage.node, entry, l.Now())
	_, storage.storedVersion = l.state.Entry(storage.node)
	storage.revision = stored.Revision
	storage.epoch++
	l.setOutbox(storage.node, slices.Clone(entry.Unpublished))
	return nil
}

// decodeEntry reports false for an entry that is not valid JSON, or has a null in a list. A missing entry is empty.
func decodeEntry(stored Stored) (decide.Entry, bool) {
	var entry decide.Entry
	if stored.Revision == 0 {
		return entry, true
	}
	if err := json.Unmarshal(stored.Body, &entry); err != nil {
		return entry, false
	}

	hasNull := slices.Contains(entry.Grants, nil) ||
		slices.Contains(entry.Waiters, nil) ||
		slices.Contains(entry.Unpublished, nil)
	return entry, !hasNull
}
