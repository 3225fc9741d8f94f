// Package decide holds admission's rules: what is free, whose turn it is, and when a lease ends.
//
// A [Book] is the ledger in memory, beside the latest measurement of each node. It does no I/O and
// reads no clock. Each method is given the time, changes the book, and notes the nodes that its
// answer rests on. The caller stores those nodes' entries (see [Book.Touched]) before it passes the
// answer on, and puts back the stored entry with [Book.Load] if that fails. All of a grant's GPUs
// are in one entry, so one compare-and-set decides whether a grant exists.
//
// Renewals stay in memory. A book that has just loaded an entry gives every lease in it a full term,
// so time in which the service was away never counts against a job.
//
// A Book is not safe for concurrent use.
package decide

import (
	"slices"
	"time"

	"github.com/gpuyard/gpuyard/internal/fleet"
	"github.com/gpuyard/gpuyard/libs/events"
)

// AnyNode names the entry for requests that have no node yet.
const AnyNode = ""

const (
	maxEndings  = 64 // ended requests that one entry remembers
	endingsLast = 10 * time.Minute

	// meetFleet is how long a new book waits for a node's first measurement before it calls the node unknown.
	meetFleet = 10 * time.Second
)

// Settings are the operator's choices.
type Settings struct {
	HeadroomBytes int64         // kept free on each GPU
	UserCapBytes  int64         // the most that one user may hold in the fleet; 0 for no cap
	Pack          bool          // choose the best fit, not the least busy GPU
	Lease         time.Duration // the default term
}

// Book is the ledger and the state of the fleet.
type Book struct {
	settings    Settings
	source      *events.Source
	opened      time.Time
	lastEventUS int64

	fleet  *fleet.Fleet
	nodes  map[string]*node
	sorted []*node // by name
	bounds []bound // bounds[i] belongs to sorted[i]

	homes   map[string]*node // by grant id: where it is held, waits or has ended
	held    map[string]int64 // bytes by user
	waiting map[*node]bool   // nodes with waiters
	touched []string
}

// NewBook returns an empty book whose events come from source.
func NewBook(settings Settings, source *events.Source, now time.Time) *Book {
	b := &Book{
		settings: settings, source: source, opened: now, fleet: fleet.New(),
		nodes: map[string]*node{}, homes: map[string]*node{}, held: map[string]int64{}, waiting: map[*node]bool{},
	}
	b.node(AnyNode)
	return b
}

// node finds a node, or adds it.
func (b *Book) node(name string) *node {
	if n := b.nodes[name]; n != nil {
		return n
	}
	n := &node{name: name}
	at := b.search(name)
	b.nodes[name] = n
	b.sorted = slices.Insert(b.sorted, at, n)
	b.bounds = slices.Insert(b.bounds, at, bound{})
	return n
}

// Nodes lists the names of all entries, stored or not, in order.
func (b *Book) Nodes() []string {
	names := make([]string, len(b.sorted))
	for i, n := range b.sorted {
		names[i] = n.name
	}
	return names
}

// Entry returns a node's entry, which stays the book's own, and a version that grows with each change to it.
func (b *Book) Entry(name string) (*Entry, uint64) {
	n := b.node(name)
	return &n.Entry, n.version
}

// Touched returns the nodes that answers have rested on since the last call.
func (b *Book) Touched() []string {
	touched := b.touched
	b.touched = nil
	return touched
}

// touch notes that the present answer holds only once n's entry is stored.
func (b *Book) touch(n *node) {
	if !slices.Contains(b.touched, n.name) {
		b.touched = append(b.touched, n.name)
	}
}

// edit runs a change to n's entry, and brings everything that derives from the entry up to date.
func (b *Book) edit(n *node, change func()) {
	b.reindex(n, change)
	n.version++
	n.Measured = n.Measured || n.seen != nil
	b.touch(n)
}

// Load replaces a node's entry with the stored one. Grants and waiters that the book knew keep their deadlines.
func (b *Book) Load(name string, stored Entry, now time.Time) {
	n := b.node(name)
	for _, c := range slices.Concat(stored.Grants, stored.Waiters) {
		c.heard = now
		if known := n.find(c.GrantID); known != nil {
			c.heard = known.heard
		}
	}
	b.reindex(n, func() { n.Entry = stored })
	for _, l := range n.Lifts {
		b.lift(n, l, now)
	}
}

func (b *Book) reindex(n *node, change func()) {
	for id := range n.ids() {
		if b.homes[id] == n {
			delete(b.homes, id)
		}
	}
	b.charge(n, -1)
	change()
	b.charge(n, +1)
	for id, rank := range n.ids() {
		if other := b.homes[id]; other == nil || other == n || other.rank(id) < rank {
			b.homes[id] = n
		}
	}
	if b.waiting[n] = true; len(n.Waiters) == 0 {
		delete(b.waiting, n)
	}
	b.account(n)
}

func (b *Book) charge(n *node, sign int64) {
	for _, c := range n.Grants {
		if b.held[c.UserName] += sign * c.totalBytes(); b.held[c.UserName] == 0 {
			delete(b.held, c.UserName)
		}
	}
}

// Published drops events that the stream now has from a node's entry.
func (b *Book) Published(name string, ids []string) {
	n := b.node(name)
	n.Unpublished = slices.DeleteFunc(n.Unpublished, func(e *events.Grant) bool { return slices.Contains(ids, e.ID) })
	n.version++
}

// Totals is the book in figures.
type Totals struct {
	Grants, Waiters, Unpublished, OpenGPUs int
	GrantedBytes                           int64
}

// Totals sums up the book.
func (b *Book) Totals(now time.Time) (t Totals) {
	for _, n := range b.sorted {
		t.Grants += len(n.Grants)
		t.Waiters += len(n.Waiters)
		t.Unpublished += len(n.Unpublished)
		for i := range n.gpus {
			if n.gpus[i].closed == "" && n.fresh(now) {
				t.OpenGPUs++
			}
		}
	}
	for _, bytes := range b.held {
		t.GrantedBytes += bytes
	}
	return t
}
