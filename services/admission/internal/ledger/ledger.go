// Package ledger keeps a decide.State and its stored entries in step.
//
// A decision is made in memory, under one lock, and is passed on only when the entries that it rests
// on have been stored by compare-and-set. Decisions that pile up behind one write share the next.
// If another replica wrote first, the entry is read again and every decision since the last write
// is void: its caller gets ErrConflict, and asks again. So any number of ledgers may run on one store
// without granting the same bytes twice.
//
// Events are stored in the entry with the change that they tell of, published afterwards, and only
// then dropped from it. A crash in between publishes them again, under the same ids.
package ledger

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/admission/internal/decide"
)

// ErrConflict says that another replica changed an entry first.
var ErrConflict = errors.New("another replica changed the ledger first")

// Stored is a node's entry as the store has it. A revision of 0 means that there is none.
type Stored struct {
	Node     string
	Body     []byte
	Revision uint64
}

// Store holds one entry for each node.
type Store interface {
	All(ctx context.Context) ([]Stored, error)
	Get(ctx context.Context, node string) (Stored, error)
	// Swap writes s.Body if the entry is still at s.Revision, and returns the new revision. Otherwise it fails with ErrConflict.
	Swap(ctx context.Context, s Stored) (uint64, error)
}

// Config is what a ledger works with.
type Config struct {
	Settings decide.Settings
	Source   *events.Source
	Store    Store
	Publish  func(context.Context, ...events.Event) error
	Now      func() time.Time
	Log      *slog.Logger
}

// Ledger is safe for concurrent use.
type Ledger struct {
	Config
	wake chan struct{} // there is something to publish

	mu     sync.Mutex
	book   *decide.State
	slots  map[string]*slot
	outbox map[string][]*events.Grant // stored and not yet published, by node
	cursor int                        // the next node to check against the store
}

// slot is the state of one entry's storage. Its fields are guarded by Ledger.mu.
type slot struct {
	node     string
	writing  sync.Mutex // held across a call to the store, and taken before Ledger.mu
	revision uint64
	stored   uint64 // the book's version that the store has
	epoch    uint64 // grows when changes are thrown away
}

// need is an entry's state that must be stored.
type need struct {
	*slot
	version, epoch uint64
}

// Open reads every entry.
func Open(ctx context.Context, c Config) (*Ledger, error) {
	all, err := c.Store.All(ctx)
	if err != nil {
		return nil, err
	}
	l := &Ledger{
		Config: c, book: decide.NewState(c.Settings, c.Source, c.Now()),
		wake: make(chan struct{}, 1), slots: map[string]*slot{}, outbox: map[string][]*events.Grant{},
	}
	for _, s := range all {
		if err := l.load(l.slot(s.Node), s); err != nil {
			c.Log.Error("a node can get no grants", "error", err)
		}
	}
	return l, nil
}

// Decide runs one of the book's methods, and returns its answer once that is safely stored.
func Decide[T any](ctx context.Context, l *Ledger, method func(*decide.State, time.Time) T) (T, error) {
	l.mu.Lock()
	answer := method(l.book, l.Now())
	needs := l.unstored(l.book.Touched())
	l.mu.Unlock()
	for _, n := range needs {
		if err := l.commit(ctx, n); err != nil {
			var void T
			return void, err
		}
	}
	return answer, nil
}

// Note runs a method that nobody waits on. Tidy stores what it changes.
func (l *Ledger) Note(method func(*decide.State, time.Time)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	method(l.book, l.Now())
	l.book.Touched()
}

func (l *Ledger) slot(node string) *slot {
	if l.slots[node] == nil {
		l.slots[node] = &slot{node: node}
	}
	return l.slots[node]
}

func (l *Ledger) unstored(nodes []string) (needs []need) {
	for _, node := range nodes {
		s := l.slot(node)
		if _, version := l.book.Entry(node); version > s.stored {
			needs = append(needs, need{s, version, s.epoch})
		}
	}
	return needs
}

// commit stores the entry as it is now, unless another call already has. After a failure other than
// a conflict the changes stay in the book: the write may have landed, and the next one finds out.
func (l *Ledger) commit(ctx context.Context, n need) error {
	n.writing.Lock()
	defer n.writing.Unlock()
	w, err := l.prepare(n)
	if w == nil {
		return err
	}
	revision, err := l.Store.Swap(ctx, w.Stored)
	if errors.Is(err, ErrConflict) {
		return errors.Join(err, l.reread(ctx, n.slot, false))
	} else if err != nil {
		return fmt.Errorf("store the ledger: %w", err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	n.revision, n.stored = revision, w.version
	l.post(n.node, w.events)
	return nil
}

type write struct {
	Stored
	version uint64
	events  []*events.Grant
}

// prepare returns no write if the need is met, or can no longer be.
func (l *Ledger) prepare(n need) (*write, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if n.epoch != n.slot.epoch {
		return nil, ErrConflict
	}
	if n.stored >= n.version {
		return nil, nil
	}
	entry, version := l.book.Entry(n.node)
	body, err := json.Marshal(entry)
	if err != nil {
		return nil, err
	}
	return &write{Stored{n.node, body, n.revision}, version, slices.Clone(entry.Unpublished)}, nil
}

// reread takes the stored entry in place of the book's. The caller holds s.writing.
func (l *Ledger) reread(ctx context.Context, s *slot, onlyIfNewer bool) error {
	stored, err := l.Store.Get(ctx, s.node)
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if onlyIfNewer && stored.Revision <= s.revision {
		return nil
	}
	return l.load(s, stored)
}

func (l *Ledger) load(s *slot, stored Stored) error {
	var entry decide.Entry
	if stored.Revision != 0 {
		err := json.Unmarshal(stored.Body, &entry)
		if err != nil || slices.Contains(entry.Grants, nil) || slices.Contains(entry.Waiters, nil) || slices.Contains(entry.Unpublished, nil) {
			return fmt.Errorf("the ledger entry of node %q is damaged: remove it with `nats kv del %s %s`; running jobs then resume their grants",
				s.node, bucket, key(s.node))
		}
	}
	l.book.Load(s.node, entry, l.Now())
	_, s.stored = l.book.Entry(s.node)
	s.revision = stored.Revision
	s.epoch++
	l.post(s.node, slices.Clone(entry.Unpublished))
	return nil
}
