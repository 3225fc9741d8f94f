// Package ledger keeps a [decide.State] and its stored entries in step.
//
// A decision is made in memory, under one lock, and is passed on only when the entries that it depends
// on have been stored by compare-and-set. Decisions that pile up behind one write share the next.
// If another replica wrote first, the entry is read again and every decision since the last write
// is discarded: its caller gets [ErrConflict], and asks again. So any number of ledgers may run on one
// store without granting the same bytes twice.
//
// An event is stored in the entry with the change that it reports, published afterwards, and only
// then dropped from the entry. After a crash in between it is published again, under the same id.
package ledger

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/admission/internal/decide"
)

// ErrConflict says that another replica changed an entry first.
var ErrConflict = errors.New("another replica changed the ledger first")

// Stored is a node's entry as the store has it.
type Stored struct {
	Node     string
	Body     []byte // a decide.Entry as JSON
	Revision uint64 // 0 if the store has no entry for the node
}

// Store holds one entry for each node.
type Store interface {
	// All reads every entry.
	All(ctx context.Context) ([]Stored, error)
	// Get reads one entry. A missing one is no error.
	Get(ctx context.Context, node string) (Stored, error)
	// Swap writes s.Body if the entry is still at s.Revision, and returns the new revision.
	// Otherwise it fails with ErrConflict.
	Swap(ctx context.Context, s Stored) (uint64, error)
}

// Config is what a ledger works with. Every field is required.
type Config struct {
	// Settings are the operator's choices.
	Settings decide.Settings
	// Source gives events their ids.
	Source *events.Source
	// Store holds the entries.
	Store Store
	// Publish returns nil once the stream has all the events.
	Publish func(context.Context, ...events.Event) error
	// Now is the clock.
	Now func() time.Time
	// Log is told of damaged entries.
	Log *slog.Logger
}

// Ledger is admission's record of grants. It is safe for concurrent use.
type Ledger struct {
	Config
	flushDue chan struct{} // signals that the outbox has events

	mu        sync.Mutex
	state     *decide.State
	storage   map[string]*entryStorage   // by node
	outbox    map[string][]*events.Grant // by node: events that are stored and not yet published
	lastCheck int                        // the position of the node that Sync last compared with the store
}

// Open reads every entry. A damaged one is logged, and affects only its own node.
func Open(ctx context.Context, c Config) (*Ledger, error) {
	all, err := c.Store.All(ctx)
	if err != nil {
		return nil, err
	}

	l := &Ledger{
		Config:   c,
		flushDue: make(chan struct{}, 1),
		state:    decide.NewState(c.Settings, c.Source, c.Now()),
		storage:  map[string]*entryStorage{},
		outbox:   map[string][]*events.Grant{},
	}
	for _, stored := range all {
		if err := l.load(l.storageOf(stored.Node), stored); err != nil {
			c.Log.Error("a node can get no grants", "error", err)
		}
	}
	return l, nil
}

// Decide runs a method of the state, and returns its answer once all that the answer depends on is stored.
func Decide[T any](ctx context.Context, l *Ledger, method func(*decide.State, time.Time) T) (T, error) {
	l.mu.Lock()
	answer := method(l.state, l.Now())
	changes := l.unstoredChanges(l.state.Touched())
	l.mu.Unlock()

	for _, c := range changes {
		if err := l.commit(ctx, c); err != nil {
			var none T
			return none, err
		}
	}
	return answer, nil
}

// Apply runs a method of the state without waiting for the store. The next Sync stores what it changes.
func (l *Ledger) Apply(method func(*decide.State, time.Time)) {
	l.mu.Lock()
	defer l.mu.Unlock()

	method(l.state, l.Now())
	l.state.Touched() // Clear the list, so that the next decision does not wait for these entries.
}
