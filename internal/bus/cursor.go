package bus

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// Position is a place in a stream. The zero Position is before the oldest event.
type Position struct {
	StreamCreated time.Time `json:"stream_created"`
	Sequence      uint64    `json:"sequence"`
}

// cursor reads a stream in order, each event once, through consumers that the server forgets by itself.
type cursor struct {
	bus     *Bus
	filters []string
	since   time.Time // where it begins while it has no position
	next    Position
	waiting uint64 // events that the server has yet to send

	*puller
	deliveries uint64
}

func (*cursor) watch(context.Context, jetstream.Stream) error { return nil }

// begin starts a consumer at the next position. The caller closes the cursor afterwards.
func (c *cursor) begin(ctx context.Context, stream jetstream.Stream) error {
	if created := stream.CachedInfo().Created; !created.Equal(c.next.StreamCreated) {
		c.next = Position{StreamCreated: created}
	}
	config := jetstream.ConsumerConfig{
		FilterSubjects: c.filters, AckPolicy: jetstream.AckNonePolicy, MemoryStorage: true, Replicas: 1, InactiveThreshold: 30 * time.Second,
	}
	if c.next.Sequence > 0 {
		config.DeliverPolicy, config.OptStartSeq = jetstream.DeliverByStartSequencePolicy, c.next.Sequence
	} else if !c.since.IsZero() {
		config.DeliverPolicy, config.OptStartTime = jetstream.DeliverByStartTimePolicy, &c.since
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	consumer, err := stream.CreateConsumer(ctx, config)
	if err != nil {
		return err
	}
	c.waiting, c.deliveries = consumer.CachedInfo().NumPending, 0
	c.puller, err = c.bus.newPuller(stream.CachedInfo(), consumer.CachedInfo().Name, window, pullBytes)
	return err
}

// advance is the puller's next, and notices a message that was lost on its way. Beginning again brings that back.
func (c *cursor) advance(ctx context.Context, deadline time.Time) (Message, error) {
	m, err := c.puller.next(ctx, deadline)
	if err != nil || m.Sequence == 0 {
		return m, err
	}
	if c.deliveries++; m.delivery != c.deliveries {
		return Message{}, errors.New("an event was lost on its way")
	}
	c.next.Sequence, c.waiting = m.Sequence+1, m.pending
	return m, nil
}
