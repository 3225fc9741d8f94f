package bus

import (
	"context"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// Resume reads a whole stream in order, from the event at a position that the caller keeps, until ctx ends or
// handle fails. In a stream that was created anew it begins at the oldest event.
//
// handle gets what comes within each pace, up to a bounded batch, and so an empty batch from a quiet stream.
// behind is set while events are waiting, or NATS is away.
func (b *Bus) Resume(ctx context.Context, s Stream, from Position, pace time.Duration, handle func(batch []Message, behind bool) error) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	b.attach(ctx, s, &resumer{cursor: cursor{bus: b, next: from}, pace: pace, handle: handle, fail: fail})
	return context.Cause(ctx)
}

type resumer struct {
	cursor
	pace   time.Duration
	handle func([]Message, bool) error
	fail   context.CancelCauseFunc
}

func (r *resumer) read(ctx context.Context, stream jetstream.Stream) error {
	if err := r.begin(ctx, stream); err != nil {
		return err
	}
	defer r.close()
	for ctx.Err() == nil {
		batch, broken := r.collect(ctx)
		if err := r.handle(batch, r.waiting > window || broken != nil || r.bus.Ready(ctx) != nil); err != nil {
			r.fail(err)
		}
		if broken != nil {
			return broken
		}
	}
	return ctx.Err()
}

func (r *resumer) collect(ctx context.Context) (batch []Message, err error) {
	deadline := time.Now().Add(r.pace)
	for size := 0; len(batch) < window && size < pullBytes; {
		m, err := r.advance(context.WithoutCancel(ctx), deadline)
		if err != nil || m.Sequence == 0 {
			return batch, err
		}
		batch, size = append(batch, m), size+len(m.Body)
	}
	return batch, nil
}
