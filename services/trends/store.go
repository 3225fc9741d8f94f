package trends

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/trends/internal/window"
)

const (
	bucket      = "GPUYARD_TREND_STATE"
	positionKey = "position"
	// stateTTL outlasts the measurements that the stream holds by default.
	stateTTL     = 8 * 24 * time.Hour
	storeTimeout = 10 * time.Second
)

// entry is a stored value. It is written by compare-and-set, so a deposed leader cannot undo its successor's work.
type entry struct {
	kv       jetstream.KeyValue
	key      string
	revision uint64
}

func openBucket(ctx context.Context, b *bus.Bus) (jetstream.KeyValue, error) {
	return b.KV(ctx, jetstream.KeyValueConfig{Bucket: bucket, TTL: stateTTL})
}

func trackKey(key window.Key, length time.Duration) string {
	return "node." + events.ContentID(key.Node, key.Import, fmt.Sprint(key.Simulated, key.Ahead, length))
}

// load returns the zero value for an entry that is missing or damaged: smoothing then starts again.
func load[T any](ctx context.Context, e *entry) (value T, err error) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	stored, err := e.kv.Get(ctx, e.key)
	if errors.Is(err, jetstream.ErrKeyNotFound) {
		return value, nil
	} else if err != nil {
		return value, fmt.Errorf("read %s: %w", bucket, err)
	}
	e.revision = stored.Revision()
	if json.Unmarshal(stored.Value(), &value) != nil {
		return *new(T), nil //nolint:nilerr // see above
	}
	return value, nil
}

func save[T any](ctx context.Context, e *entry, value T) error {
	body, err := json.Marshal(value)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	if e.revision == 0 {
		e.revision, err = e.kv.Create(ctx, e.key, body)
	} else {
		e.revision, err = e.kv.Update(ctx, e.key, body, e.revision)
	}
	if err != nil {
		return fmt.Errorf("write %s: %w", bucket, err)
	}
	return nil
}
