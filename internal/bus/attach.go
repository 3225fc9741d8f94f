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

// reader reads a stream, and can start again after a failure.
type reader interface {
	// read blocks until ctx ends or reading fails.
	read(ctx context.Context, stream jetstream.Stream) error
	// watch is called on each watchPeriod while read runs. An error stops read, which then starts again.
	watch(ctx context.Context, stream jetstream.Stream) error
}

// attach keeps r reading until ctx ends. failed, if set, is called after each failure.
func (b *Bus) attach(ctx context.Context, s Stream, r reader, failed func()) {
	read := func() error {
		err := b.readUntilFailure(ctx, s, r)
		if failed != nil && ctx.Err() == nil {
			failed()
		}
		return err
	}
	_ = retry.Until(ctx, read, func(err error) {
		b.log.Warn("cannot read the stream; trying again", "stream", s, "error", err)
	})
}

// readUntilFailure runs the reader and the watch side by side, and returns the error of whichever ends first.
func (b *Bus) readUntilFailure(ctx context.Context, s Stream, r reader) error {
	stream, err := b.stream(ctx, s)
	if err != nil {
		return err
	}

	reading, stop := context.WithCancelCause(ctx)
	var watching sync.WaitGroup
	watching.Go(func() {
		stop(b.watch(reading, s, stream.CachedInfo().Created, r))
	})

	stop(r.read(reading, stream))
	watching.Wait()
	return context.Cause(reading)
}

// watch fails if the stream is no longer the one that was created at the given time, or if the reader's own check
// fails. The client library reports nothing when a stream is deleted and created again under a consumer.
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
