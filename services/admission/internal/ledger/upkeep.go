package ledger

import (
	"context"

	"golang.org/x/sync/errgroup"

	"github.com/gpuyard/gpuyard/libs/events"
)

const (
	parallelWrites = 4
	// checkedPerPass entries are compared with the store on each pass, to find a deposed replica's late write.
	checkedPerPass = 8
)

// post hands stored events to Flush. The caller holds l.mu.
func (l *Ledger) post(node string, stored []*events.Grant) {
	if len(stored) == 0 {
		return
	}
	l.outbox[node] = stored
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

// Posted signals that Flush has work.
func (l *Ledger) Posted() <-chan struct{} { return l.wake }

// Flush publishes the events that are stored, and returns them.
func (l *Ledger) Flush(ctx context.Context) ([]events.Event, error) {
	var batch []events.Event
	ids := map[string][]string{}
	l.mu.Lock()
	for node, posted := range l.outbox {
		for _, e := range posted {
			if entry, _ := l.book.Entry(node); entry.HasUnpublished(e.ID) { // else an earlier flush overtook the write
				batch, ids[node] = append(batch, e), append(ids[node], e.ID)
			}
		}
	}
	taken := l.outbox
	l.outbox = map[string][]*events.Grant{}
	l.mu.Unlock()

	err := l.Publish(ctx, batch...)
	l.mu.Lock()
	defer l.mu.Unlock()
	if err != nil {
		for node, posted := range taken {
			if l.outbox[node] == nil { // a later write posts these along with its own
				l.post(node, posted)
			}
		}
		return nil, err
	}
	for node := range ids {
		l.book.Published(node, ids[node])
	}
	return batch, nil
}

// Tidy stores every change that nobody waited on, and compares a few entries with the store.
func (l *Ledger) Tidy(ctx context.Context) error {
	l.mu.Lock()
	nodes := l.book.Nodes()
	needs := l.unstored(nodes)
	var checks []*slot
	for range min(checkedPerPass, len(nodes)) {
		l.cursor = (l.cursor + 1) % len(nodes)
		checks = append(checks, l.slot(nodes[l.cursor]))
	}
	l.mu.Unlock()

	var work errgroup.Group
	work.SetLimit(parallelWrites)
	for _, n := range needs {
		work.Go(func() error { return l.commit(ctx, n) })
	}
	for _, s := range checks {
		work.Go(func() error {
			s.writing.Lock()
			defer s.writing.Unlock()
			return l.reread(ctx, s, true)
		})
	}
	return work.Wait()
}
