package trends

import (
	"context"
	"fmt"
	"time"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/trends/internal/window"
)

// stateBucket holds the position in the measurement stream, and each track's state.
var stateBucket = bus.BucketConfig{
	Name:    "GPUYARD_TREND_STATE",
	TTL:     8 * 24 * time.Hour, // longer than the stream holds measurements by default
	Timeout: 10 * time.Second,
}

const positionKey = "position"

// trackKey returns the key of a track's state. A change of the window's length starts every track afresh.
func trackKey(key window.Key, length time.Duration) string {
	return "node." + events.ContentID(key.Node, key.Import, fmt.Sprint(key.Simulated, key.Ahead, length))
}

// storedKey is one key of the state bucket, with the revision at which this session last read or wrote it.
type storedKey[T any] struct {
	bucket   *bus.Bucket[T]
	key      string
	revision uint64
}

// load returns the zero value for a key that is missing or damaged: smoothing then starts again.
func (k *storedKey[T]) load(ctx context.Context) (T, error) {
	entry, err := k.bucket.Get(ctx, k.key)
	k.revision = entry.Revision
	return entry.Value, err
}

// save fails if another leader has written the key since.
func (k *storedKey[T]) save(ctx context.Context, value T) (err error) {
	k.revision, err = k.bucket.Swap(ctx, k.key, value, k.revision)
	return err
}
