package ledger

import (
	"context"

	"github.com/gpuyard/gpuyard/libs/events"
)

// setOutbox hands a node's stored events to Flush, in place of those that it had. The caller holds l.mu.
func (l *Ledger) setOutbox(node string, stored []*events.Grant) {
	if len(stored) == 0 {
		return
	}

	l.outbox[node] = stored
	select {
	case l.flushDue <- struct{}{}:
	default:
	}
}

// FlushDue signals that Flush has events to publish.
func (l *Ledger) FlushDue() <-chan struct{} { return l.flushDue }

// Flush publishes the events that are stored, and returns them. If that fails, they stay for the next call.
func (l *Ledger) Flush(ctx context.Context) ([]events.Event, error) {
	l.mu.Lock()
	taken := l.outbox
	l.outbox = map[string][]*events.Grant{}
	batch, idsByNode := l.stillUnpublished(taken)
	l.mu.Unlock()

	err := l.Publish(ctx, batch...)

	l.mu.Lock()
	defer l.mu.Unlock()
	if err != nil {
		for node, stored := range taken {
			// If the entry was written meanwhile, the outbox has these events again, along with the new ones.
			if l.outbox[node] == nil {
				l.setOutbox(node, stored)
			}
		}
		return nil, err
	}

	for node, ids := range idsByNode {
		l.state.Published(node, ids)
	}
	return batch, nil
}

// stillUnpublished leaves out the events that an earlier Flush published while their entry was being written.
// The caller holds l.mu.
func (l *Ledger) stillUnpublished(outbox map[string][]*events.Grant) (batch []events.Event, idsByNode map[string][]string) {
	idsByNode = map[string][]string{}
	for node, stored := range outbox {
		entry, _ := l.state.Entry(node)
		for _, e := range stored {
			if entry.HasUnpublished(e.ID) {
				batch = append(batch, e)
				idsByNode[node] = append(idsByNode[node], e.ID)
			}
		}
	}
	return batch, idsByNode
}
