package bus

import (
	"context"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// Resume reads a whole stream in order, from the event at a position that the caller keeps, until ctx ends or
// handle fails. In a stream that was created anew it begins at the oldest event.
//
// handle gets what comes within each pace, up to a bounded batch, so it gets an empty batch from a quiet stream.
// behind is set while events are waiting, or NATS is away.
func (b *Bus) Resume(
	ctx context.Context, s Stream, from Position, pace time.Duration, handle func(batch []Message, behind bool) error,
) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)

	b.attach(ctx, s, &resumer{
		cursor: cursor{bus: b, next: from},
		pace:   pace,
		handle: handle,
		fail:   fail,
	}, nil)
	return context.Cause(ctx)
}

// resumer is the reader behind Resume.
type resumer struct {
	cursor
	pace   time.Duration
	handle func(batch []Message, behind bool) error
	fail   context.CancelCauseFunc // ends Resume with the handler's error
}

func (r *resumer) read(ctx context.Context, stream jetstream.Stream) error {
	if err := r.begin(ctx, stream); err != nil {
		return err
	}
	defer r.close()

	for ctx.Err() == nil {
		// The cursor has moved past the batch, so the handler must get it even if reading then failed.
		batch, readErr := r.collect(ctx)
		behind := r.pending > batchSize || readErr != nil || r.bus.Ready(ctx) != nil
		if err := r.handle(batch, behind); err != nil {
			r.fail(err)
		}

		if readErr != nil {
			return readErr
		}
	}
	return ctx.Err()
}

// collect returns the messages that come within one pace, or sooner if they fill a batch.
func (r *resumer) collect(ctx context.Context) (batch []Message, err error) {
	deadline := time.Now().Add(r.pace)
	bytes := 0

	for len(batch) < batchSize && bytes < pullBytes {
		m, err := r.advance(context.WithoutCancel(ctx), deadline)
		if err != nil || m.Sequence == 0 {
			return batch, err
		}

		batch = append(batch, m)
		bytes += len(m.Body)
	}
	return batch, nil
}
