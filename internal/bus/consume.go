package bus

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/gpuyard/gpuyard/internal/retry"
	"github.com/gpuyard/gpuyard/libs/events"
)

// Consumer describes a durable reading of one stream. Callers that use the same name share its events.
type Consumer struct {
	// Name is the name under which the server keeps the consumer's place.
	Name string
	// Stream is the stream to read.
	Stream Stream
	// Filters are subjects from events.Filter. With none, it reads the whole stream.
	Filters []string
	// Since is where a new consumer begins, by the time of storage; zero is the oldest event. One that exists resumes.
	Since time.Time
	// Batch bounds the events that the handler gets at once. The default is 256.
	Batch int
	// BatchBytes bounds their size. The default is 4 MiB.
	BatchBytes int
	// Parallel is how many batches may be handled at once, in no order. The default is 1.
	Parallel int
	// Linger is how long a batch may wait to fill. The default is 20 ms.
	Linger time.Duration
	// AckWait is how long a dead reader's events wait to be delivered again. The default is 30 s.
	AckWait time.Duration
	// MaxUnacked bounds the events in flight among all readers. The default is 16,384.
	MaxUnacked int
	// Expires removes the consumer once nobody has read from it for so long. The default is never.
	Expires time.Duration
	// Missed, if set, is told of sequences that a full stream dropped before they were delivered.
	// It is a lower bound, taken when reading begins and every two seconds.
	Missed func(first, last uint64)
}

// Consume hands batches to handle, by default one at a time, until ctx ends. It acknowledges a batch when handle
// returns nil, and otherwise hands over the same batch again, for as long as it takes.
func (b *Bus) Consume(ctx context.Context, c Consumer, handle func(context.Context, []Message) error) {
	c.Batch = cmp.Or(c.Batch, 256)
	c.BatchBytes = max(cmp.Or(c.BatchBytes, pullBytes), 2*events.MaxSize) // the largest event must fit in one request
	c.Linger = cmp.Or(c.Linger, 20*time.Millisecond)
	c.AckWait = cmp.Or(c.AckWait, 30*time.Second)
	c.MaxUnacked = cmp.Or(c.MaxUnacked, 16384)

	b.attach(ctx, c.Stream, &durable{Consumer: c, bus: b, handle: handle}, nil)
}

// durable is the reader behind Consume.
type durable struct {
	Consumer
	bus    *Bus
	handle func(context.Context, []Message) error

	mu            sync.Mutex
	streamCreated time.Time // of the stream that lastMissed belongs to
	lastMissed    uint64    // the last sequence that Missed has been told of
}

// ensureConsumer creates the consumer on the server, or updates the filters of the one that is there.
func (d *durable) ensureConsumer(ctx context.Context, stream jetstream.Stream) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()

	var config jetstream.ConsumerConfig
	existing, err := stream.Consumer(ctx, d.Name)
	switch {
	case errors.Is(err, jetstream.ErrConsumerNotFound):
		config = d.newConfig()
	case err != nil:
		return err
	default:
		d.reportMissed(stream.CachedInfo(), existing.CachedInfo())

		// Only the filters are replaced, so that an operator's changes stay.
		config = existing.CachedInfo().Config
		config.FilterSubject = ""
		config.FilterSubjects = d.Filters
	}

	_, err = stream.CreateOrUpdateConsumer(ctx, config)
	return err
}

func (d *durable) newConfig() jetstream.ConsumerConfig {
	config := jetstream.ConsumerConfig{
		Durable:           d.Name,
		AckPolicy:         jetstream.AckExplicitPolicy,
		AckWait:           d.AckWait,
		MaxAckPending:     d.MaxUnacked,
		FilterSubjects:    d.Filters,
		InactiveThreshold: d.Expires,
	}

	if !d.Since.IsZero() {
		config.DeliverPolicy = jetstream.DeliverByStartTimePolicy
		config.OptStartTime = &d.Since
	}
	return config
}

// watch reports missed events, and fails if the consumer has been deleted, so that it is created again.
func (d *durable) watch(ctx context.Context, stream jetstream.Stream) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()

	consumer, err := stream.Consumer(ctx, d.Name)
	if errors.Is(err, jetstream.ErrConsumerNotFound) {
		return err
	}
	if err == nil {
		d.reportMissed(stream.CachedInfo(), consumer.CachedInfo())
	}
	return nil
}

// reportMissed tells Missed, once, of the sequences between the consumer's last delivery and the stream's oldest event.
func (d *durable) reportMissed(stream *jetstream.StreamInfo, consumer *jetstream.ConsumerInfo) {
	d.mu.Lock()
	defer d.mu.Unlock()

	if !stream.Created.Equal(d.streamCreated) {
		d.streamCreated = stream.Created
		d.lastMissed = 0
	}

	next := max(consumer.Delivered.Stream, d.lastMissed) + 1
	if d.Missed != nil && stream.State.FirstSeq > next {
		d.lastMissed = stream.State.FirstSeq - 1
		d.Missed(next, d.lastMissed)
	}
}

func (d *durable) read(ctx context.Context, stream jetstream.Stream) error {
	if err := d.ensureConsumer(ctx, stream); err != nil {
		return err
	}

	messages, err := d.bus.newPuller(stream.CachedInfo(), d.Name, d.Batch, d.BatchBytes)
	if err != nil {
		return err
	}
	defer func() {
		for _, raw := range messages.close() {
			_ = raw.Nak() // so that the next reader need not wait AckWait for it
		}
	}()

	var handlers errgroup.Group
	handlers.SetLimit(max(d.Parallel, 1))
	defer func() { _ = handlers.Wait() }() // no handler returns an error

	for {
		batch, readErr := d.collect(ctx, messages)
		switch {
		case len(batch) == 0:
		case d.Parallel > 1:
			handlers.Go(func() error {
				d.deliver(ctx, batch)
				return nil
			})
		default:
			d.deliver(ctx, batch)
		}

		if err := cmp.Or(readErr, ctx.Err()); err != nil {
			return err
		}
	}
}

// collect waits for a first message, and then for up to Linger for more, until the batch is full.
func (d *durable) collect(ctx context.Context, messages *puller) (batch []Message, err error) {
	var deadline time.Time
	bytes := 0

	for len(batch) < d.Batch && bytes < d.BatchBytes {
		m, err := messages.next(ctx, deadline)
		if err != nil || m.Sequence == 0 {
			return batch, err
		}

		batch = append(batch, m)
		bytes += len(m.Body)
		if len(batch) == 1 {
			deadline = time.Now().Add(d.Linger)
		}
	}
	return batch, nil
}

// deliver has a batch handled and acknowledges it, or gives it back to the server if ctx ends first.
// It ignores the errors of acknowledgements: one that is lost causes a redelivery, which handlers allow for.
func (d *durable) deliver(ctx context.Context, batch []Message) {
	handled := ctx.Err() == nil && d.handleWithRetry(ctx, batch) == nil

	for _, m := range batch {
		if handled {
			_ = m.raw.Ack()
		} else {
			_ = m.raw.Nak()
		}
	}
}

// handleWithRetry calls the handler until it succeeds. It fails only when ctx ends.
func (d *durable) handleWithRetry(ctx context.Context, batch []Message) error {
	extended := time.Now()
	attempt := func() error {
		// Tell the server that the batch is still in hand, before it gives the events to another reader.
		if time.Since(extended) > d.AckWait/3 {
			extended = time.Now()
			for _, m := range batch {
				_ = m.raw.InProgress()
			}
		}
		return d.handle(ctx, batch)
	}

	return retry.Until(ctx, attempt, func(err error) {
		d.bus.log.Warn("cannot handle events; trying again", "consumer", d.Name, "stream", d.Stream, "error", err)
	})
}
