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
	anyNodeKey = "any"

	callTimeout = 2 * time.Second
	loadTimeout = 30 * time.Second
)

// key escapes a node's name as a subject does, with = for %, which a key cannot hold.
func key(node string) string {
	if node == decide.AnyNode {
		return anyNodeKey
	}
	subject := events.Filter(events.TypeGrant, node)
	return nodePrefix + strings.ReplaceAll(subject[strings.LastIndex(subject, ".")+1:], "%", "=")
}

func nodeOf(key string) (node string, ok bool) {
	escaped, ok := strings.CutPrefix(key, nodePrefix)
	node, err := url.PathUnescape(strings.ReplaceAll(escaped, "=", "%"))
	if key == anyNodeKey {
		return decide.AnyNode, true
	}
	return node, ok && err == nil
}

// Bucket is the Store in JetStream.
type Bucket struct {
	bus *bus.Bus
	kv  jetstream.KeyValue
}

// OpenBucket creates the bucket if it is missing.
func OpenBucket(ctx context.Context, b *bus.Bus) (*Bucket, error) {
	kv, err := b.KV(ctx, jetstream.KeyValueConfig{Bucket: bucket, Description: "admission's grants, an entry for each node"})
	return &Bucket{b, kv}, err
}

// All reads every entry.
func (b *Bucket) All(ctx context.Context) (all []Stored, err error) {
	ctx, cancel := context.WithTimeout(ctx, loadTimeout)
	defer cancel()
	watcher, err := b.kv.WatchAll(ctx, jetstream.IgnoreDeletes())
	if err != nil {
		return nil, err
	}
	defer func() { _ = watcher.Stop() }() // the server drops a consumer that nobody reads
	for entry := range watcher.Updates() {
		if entry == nil { // the end of what was stored
			return all, nil
		}
		if node, ok := nodeOf(entry.Key()); ok {
			all = append(all, Stored{node, entry.Value(), entry.Revision()})
		}
	}
	return nil, errors.New("the reading of the ledger was cut short")
}

// Get reads one entry.
func (b *Bucket) Get(ctx context.Context, node string) (Stored, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	entry, err := b.kv.Get(ctx, key(node))
	if errors.Is(err, jetstream.ErrKeyNotFound) {
		return Stored{Node: node}, nil
	} else if err != nil {
		return Stored{}, err
	}
	return Stored{node, entry.Value(), entry.Revision()}, nil
}

// Swap writes one entry by compare-and-set.
func (b *Bucket) Swap(ctx context.Context, s Stored) (revision uint64, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if s.Revision == 0 {
		revision, err = b.kv.Create(ctx, key(s.Node), s.Body)
	} else {
		revision, err = b.kv.Update(ctx, key(s.Node), s.Body, s.Revision)
	}
	switch {
	case errors.Is(err, jetstream.ErrKeyExists):
		return 0, ErrConflict
	case errors.Is(err, jetstream.ErrNoStreamResponse): // the bucket may have been deleted
		_, reopening := OpenBucket(ctx, b.bus)
		return 0, errors.Join(err, reopening)
	}
	return revision, err
}
