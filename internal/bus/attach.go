package bus

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/gpuyard/gpuyard/internal/retry"
)

// watchPeriod is how often a reader checks that its stream is still the one that it opened.
const watchPeriod = 2 * time.Second

var errRecreated = errors.New("the stream was deleted and created again")

// reader is a reading of a stream that can be begun again.
type reader interface {
	// read blocks until ctx ends or reading fails.
	read(ctx context.Context, stream jetstream.Stream) error
	// watch runs beside read on each period. An error begins the reading again.
	watch(ctx context.Context, stream jetstream.Stream) error
}

// attach keeps r reading until ctx ends. The client library stays silent when a stream is recreated under a consumer,
// so attach looks for that itself.
func (b *Bus) attach(ctx context.Context, s Stream, r reader) {
	_ = retry.Until(ctx, func() error {
		stream, err := b.stream(ctx, s)
		if err != nil {
			return err
		}
		reading, stop := context.WithCancelCause(ctx)
		var watching sync.WaitGroup
		watching.Go(func() { stop(b.watch(reading, s, stream.CachedInfo().Created, r)) })
		stop(r.read(reading, stream))
		watching.Wait()
		return context.Cause(reading)
	}, func(err error) { b.log.Warn("cannot read the stream; trying again", "stream", s, "error", err) })
}

func (b *Bus) watch(ctx context.Context, s Stream, created time.Time, r reader) error {
	for retry.Sleep(ctx, watchPeriod) {
		stream, err := b.stream(ctx, s)
		if err != nil {
			continue // NATS is away, and the consumer may well outlast that
		}
		if !stream.CachedInfo().Created.Equal(created) {
			return errRecreated
		}
		if err := r.watch(ctx, stream); err != nil {
			return err
		}
	}
	return nil
}
