package bus

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// Position is a place in a stream. The zero Position is before the oldest event.
type Position struct {
	// StreamCreated tells a recreated stream, whose sequences start again, from the old one.
	StreamCreated time.Time `json:"stream_created"`
	Sequence      uint64    `json:"sequence"`
}

// cursor reads a stream in order, each event once, through temporary consumers that the server removes by itself.
type cursor struct {
	bus     *Bus
	filters []string
	since   time.Time // where it begins while it has no position
	next    Position
	pending uint64 // events that the server has yet to send

	puller     *puller
	deliveries uint64 // messages that the present consumer has brought
}

// watch has nothing to check: a temporary consumer that has gone stops answering, and the puller notices that.
func (*cursor) watch(context.Context, jetstream.Stream) error { return nil }

// begin starts a consumer at the next position. The caller closes the cursor afterwards.
func (c *cursor) begin(ctx context.Context, stream jetstream.Stream) error {
	if created := stream.CachedInfo().Created; !created.Equal(c.next.StreamCreated) {
		c.next = Position{StreamCreated: created}
	}

	config := jetstream.ConsumerConfig{
		FilterSubjects:    c.filters,
		AckPolicy:         jetstream.AckNonePolicy,
		MemoryStorage:     true,
		Replicas:          1,
		InactiveThreshold: 30 * time.Second,
	}
	switch {
	case c.next.Sequence > 0:
		config.DeliverPolicy = jetstream.DeliverByStartSequencePolicy
		config.OptStartSeq = c.next.Sequence
	case !c.since.IsZero():
		config.DeliverPolicy = jetstream.DeliverByStartTimePolicy
		config.OptStartTime = &c.since
	}

	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	consumer, err := stream.CreateConsumer(ctx, config)
	if err != nil {
		return err
	}

	c.pending = consumer.CachedInfo().NumPending
	c.deliveries = 0
	c.puller, err = c.bus.newPuller(stream.CachedInfo(), consumer.CachedInfo().Name, batchSize, pullBytes)
	return err
}

// advance returns the next message, or one with no sequence if none came by the deadline. It fails if a message was
// lost on its way; calling begin again brings that one back.
func (c *cursor) advance(ctx context.Context, deadline time.Time) (Message, error) {
	m, err := c.puller.next(ctx, deadline)
	if err != nil || m.Sequence == 0 {
		return m, err
	}

	c.deliveries++
	if m.delivery != c.deliveries {
		return Message{}, errors.New("an event was lost on its way")
	}

	c.next.Sequence = m.Sequence + 1
	c.pending = m.pending
	return m, nil
}

// close stops reading. Messages that had arrived and were not taken come again after the next begin.
func (c *cursor) close() { c.puller.close() }
