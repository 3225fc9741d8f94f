package ledger

import (
	"context"
	"errors"
	"net/url"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/admission/internal/decide"
)

const (
	bucket     = "GPUYARD_LEDGER"
	nodePrefix = "node."
	// anyNodeKey holds the requests that wait for any node.
	anyNodeKey = "any"

	// callTimeout bounds the reading or writing of one entry, and loadTimeout the reading of them all.
	callTimeout = 2 * time.Second
	loadTimeout = 30 * time.Second
)

// key returns the key of a node's entry. The name is escaped as in a subject, with = for %, which a key cannot hold.
func key(node string) string {
	if node == decide.AnyNode {
		return anyNodeKey
	}

	subject := events.Filter(events.TypeGrant, node)
	escaped := subject[strings.LastIndex(subject, ".")+1:]
	return nodePrefix + strings.ReplaceAll(escaped, "%", "=")
}

// nodeOf is the inverse of key. It reports false for a key that names no node.
func nodeOf(key string) (node string, ok bool) {
	if key == anyNodeKey {
		return decide.AnyNode, true
	}

	escaped, hasPrefix := strings.CutPrefix(key, nodePrefix)
	node, err := url.PathUnescape(strings.ReplaceAll(escaped, "=", "%"))
	return node, hasPrefix && err == nil
}

// Bucket is the Store in JetStream. Its values are bytes, because the Ledger encodes an entry while it holds its lock.
type Bucket struct {
	bus     *bus.Bus
	entries *bus.Bucket[[]byte]
}

// OpenBucket creates the bucket if it is missing.
func OpenBucket(ctx context.Context, b *bus.Bus) (*Bucket, error) {
	entries, err := bus.OpenRawBucket(ctx, b, bus.BucketConfig{
		Name:        bucket,
		Description: "admission's grants, an entry for each node",
		Timeout:     callTimeout,
	})
	if err != nil {
		return nil, err
	}
	return &Bucket{bus: b, entries: entries}, nil
}

// All reads every entry.
func (b *Bucket) All(ctx context.Context) ([]Stored, error) {
	ctx, cancel := context.WithTimeout(ctx, loadTimeout)
	defer cancel()

	snapshot, err := b.entries.All(ctx)
	if err != nil {
		return nil, err
	}

	var all []Stored
	for _, entry := range snapshot.Entries {
		if node, ok := nodeOf(entry.Key); ok {
			all = append(all, Stored{Node: node, Body: entry.Value, Revision: entry.Revision})
		}
	}
	return all, nil
}

// Get reads one entry.
func (b *Bucket) Get(ctx context.Context, node string) (Stored, error) {
	entry, err := b.entries.Get(ctx, key(node))
	if err != nil {
		return Stored{}, err
	}
	return Stored{Node: node, Body: entry.Value, Revision: entry.Revision}, nil
}

// Swap writes one entry by compare-and-set.
func (b *Bucket) Swap(ctx context.Context, s Stored) (uint64, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout) // it covers the reopening too
	defer cancel()

	revision, err := b.entries.Swap(ctx, key(s.Node), s.Body, s.Revision)
	switch {
	case errors.Is(err, bus.ErrConflict):
		return 0, ErrConflict
	case errors.Is(err, jetstream.ErrNoStreamResponse):
		// The bucket may have been deleted. Opening it creates it again for the next write.
		_, reopenErr := OpenBucket(ctx, b.bus)
		return 0, errors.Join(err, reopenErr)
	}
	return revision, err
}
