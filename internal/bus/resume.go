package bus

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// Position is a place in a stream. The zero Position is before the oldest event.
type Position struct {
	StreamCreated time.Time `json:"stream_created"`
	Sequence      uint64    `json:"sequence"`
}

// Resume reads a whole stream in order, from the event at a position that the caller keeps, until ctx ends or
// handle fails. In a stream that was created anew it begins at the oldest event.
//
// handle gets what comes within each pace, up to a bounded batch, and so an empty batch from a quiet stream.
// behind is set while events are waiting, or NATS is away.
func (b *Bus) Resume(ctx context.Context, s Stream, from Position, pace time.Duration, handle func(batch []Message, behind bool) error) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	b.attach(ctx, s, &resumer{bus: b, next: from, pace: pace, handle: handle, fail: fail})
	return context.Cause(ctx)
}

type resumer struct {
	bus     *Bus
	next    Position
	pace    time.Duration
	handle  func([]Message, bool) error
	fail    context.CancelCauseFunc
	waiting uint64
}

func (r *resumer) watch(context.Context, jetstream.Stream) error { return nil }

func (r *resumer) open(ctx context.Context, stream jetstream.Stream) (jetstream.MessagesContext, error) {
	if created := stream.CachedInfo().Created; !created.Equal(r.next.StreamCreated) {
		r.next = Position{StreamCreated: created}
	}
	config := jetstream.OrderedConsumerConfig{InactiveThreshold: 30 * time.Second, MaxResetAttempts: 1}
	if r.next.Sequence > 0 {
		config.DeliverPolicy, config.OptStartSeq = jetstream.DeliverByStartSequencePolicy, r.next.Sequence
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	consumer, err := stream.OrderedConsumer(ctx, config)
	if err != nil {
		return nil, err
	}
	if info := consumer.CachedInfo(); info != nil {
		r.waiting = info.NumPending
	}
	return consumer.Messages(jetstream.PullMaxMessagesWithBytesLimit(window, 4<<20),
		jetstream.PullExpiry(10*time.Second), jetstream.PullHeartbeat(2*time.Second))
}

func (r *resumer) read(ctx context.Context, stream jetstream.Stream) error {
	messages, err := r.open(ctx, stream)
	if err != nil {
		return err
	}
	defer messages.Stop()
	for ctx.Err() == nil {
		batch, broken := r.collect(messages)
		if err := r.handle(batch, r.waiting > window || broken != nil || r.bus.Ready(ctx) != nil); err != nil {
			r.fail(err)
		}
		if broken != nil {
			return broken
		}
	}
	return ctx.Err()
}

func (r *resumer) collect(messages jetstream.MessagesContext) (batch []Message, err error) {
	waiting, cancel := context.WithTimeout(context.Background(), r.pace)
	defer cancel()
	for size := 0; len(batch) < window && size < 4<<20; {
		raw, err := messages.Next(jetstream.NextContext(waiting))
		if waiting.Err() != nil && err != nil || errors.Is(err, nats.ErrTimeout) {
			break
		} else if err != nil {
			return batch, err
		}
		if meta, err := raw.Metadata(); err == nil {
			batch, size = append(batch, newMessage(raw, meta, r.next.StreamCreated)), size+len(raw.Data())
			r.next.Sequence, r.waiting = meta.Sequence.Stream+1, meta.NumPending
		}
	}
	return batch, nil
}
