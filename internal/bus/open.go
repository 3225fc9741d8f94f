package bus

import (
	"context"
	"errors"
	"time"

	"github.com/gpuyard/gpuyard/internal/retry"
)

// deletionTime is how long to wait before creating a stream or bucket that has vanished. The server forgets the name
// first and removes the folder last, and one that is created in between loses its files and never acknowledges a write.
const deletionTime = time.Second

// openOrCreate opens a stream or a bucket, and creates it if open fails with the error missing.
func openOrCreate[T any](
	ctx context.Context, b *Bus, name string, missing error, open, create func(context.Context) (T, error),
) (found T, err error) {
	if err := b.Ready(ctx); err != nil {
		return found, err
	}

	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()

	found, err = open(ctx)
	if errors.Is(err, missing) {
		if _, existed := b.opened.Load(name); existed {
			retry.Sleep(ctx, deletionTime)
		}
		found, err = create(ctx)
	}

	if err == nil {
		b.opened.LoadOrStore(name, true)
	}
	return found, err
}
