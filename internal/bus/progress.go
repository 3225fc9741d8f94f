package bus

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// Acknowledged returns a consumer's floor: every sequence up to it was acknowledged, or has left the stream.
// It is 0 for a consumer that does not exist.
func (b *Bus) Acknowledged(ctx context.Context, s Stream, name string) (uint64, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()

	consumer, err := b.js.Consumer(ctx, string(s), name)
	if errors.Is(err, jetstream.ErrConsumerNotFound) || errors.Is(err, jetstream.ErrStreamNotFound) {
		return 0, nil
	}
	if err != nil {
		return 0, wrap(err, "ask for a consumer of %s", s)
	}
	return consumer.CachedInfo().AckFloor.Stream, nil
}

// Lag is how long the oldest event that a consumer has not acknowledged has been in the stream, by the server's clock.
func (b *Bus) Lag(ctx context.Context, s Stream, name string) (time.Duration, error) {
	floor, err := b.Acknowledged(ctx, s, name)
	if err != nil {
		return 0, err
	}

	stream, err := b.stream(ctx, s)
	if err != nil {
		return 0, err
	}
	info := stream.CachedInfo()

	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()

	// With a subject, the server returns the first message at or after the sequence.
	oldest, err := stream.GetMsg(ctx, max(floor+1, info.State.FirstSeq), jetstream.WithGetMsgSubject(">"))
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return 0, nil
	}
	if err != nil {
		return 0, wrap(err, "read the oldest pending event of %s", s)
	}
	return max(info.TimeStamp.Sub(oldest.Time), 0), nil
}

// Rewind deletes a consumer. Its readers make it again, and get every event that the stream still holds.
func (b *Bus) Rewind(ctx context.Context, s Stream, name string) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()

	err := b.js.DeleteConsumer(ctx, string(s), name)
	if errors.Is(err, jetstream.ErrConsumerNotFound) {
		return nil
	}
	return wrap(err, "rewind a consumer of %s", s)
}
