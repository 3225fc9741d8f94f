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
	Name   string
	Stream Stream
	// Filters are subjects from events.Filter. With none, it reads the whole stream.
	Filters []string
	// Since is where a new consumer begins, by the time of storage; zero is the oldest event. One that exists resumes.
	Since time.Time
	// Batch and BatchBytes bound what the handler gets at once. The defaults are 256 and 4 MiB.
	Batch, BatchBytes int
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
	// Missed, if set, hears of sequences that a full stream dropped before they were delivered.
	// It is a lower bound, taken when reading begins and every two seconds.
	Missed func(first, last uint64)
}

// Consume hands batches to handle, by default one at a time, until ctx ends. It acknowledges a batch when handle returns nil, and
// otherwise hands over the same batch again, for as long as it takes.
func (b *Bus) Consume(ctx context.Context, c Consumer, handle func(context.Context, []Message) error) {
	c.Batch, c.BatchBytes = cmp.Or(c.Batch, 256), max(cmp.Or(c.BatchBytes, pullBytes), 2*events.MaxSize)
	c.Linger, c.AckWait = cmp.Or(c.Linger, 20*time.Millisecond), cmp.Or(c.AckWait, 30*time.Second)
	c.MaxUnacked = cmp.Or(c.MaxUnacked, 16384)
	b.attach(ctx, c.Stream, &durable{Consumer: c, bus: b, handle: handle})
}

type durable struct {
	Consumer
	bus    *Bus
	handle func(context.Context, []Message) error

	mu       sync.Mutex
	created  time.Time
	reported uint64 // the last sequence that Missed has heard of
}

func (d *durable) open(ctx context.Context, stream jetstream.Stream) (jetstream.Consumer, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	config := jetstream.ConsumerConfig{
		Durable: d.Name, AckPolicy: jetstream.AckExplicitPolicy, AckWait: d.AckWait, MaxAckPending: d.MaxUnacked,
		FilterSubjects: d.Filters, InactiveThreshold: d.Expires,
	}
	existing, err := stream.Consumer(ctx, d.Name)
	switch {
	case err == nil:
		d.noteLoss(stream.CachedInfo(), existing.CachedInfo())
		was := existing.CachedInfo().Config
		was.FilterSubject, was.FilterSubjects = "", d.Filters
		config = was // an operator's changes stay
	case !errors.Is(err, jetstream.ErrConsumerNotFound):
		return nil, err
	case !d.Since.IsZero():
		config.DeliverPolicy, config.OptStartTime = jetstream.DeliverByStartTimePolicy, &d.Since
	}
	return stream.CreateOrUpdateConsumer(ctx, config)
}

func (d *durable) watch(ctx context.Context, stream jetstream.Stream) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	consumer, err := stream.Consumer(ctx, d.Name)
	if errors.Is(err, jetstream.ErrConsumerNotFound) {
		return err
	} else if err == nil {
		d.noteLoss(stream.CachedInfo(), consumer.CachedInfo())
	}
	return nil
}

func (d *durable) noteLoss(stream *jetstream.StreamInfo, consumer *jetstream.ConsumerInfo) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !stream.Created.Equal(d.created) {
		d.created, d.reported = stream.Created, 0
	}
	if next := max(consumer.Delivered.Stream, d.reported) + 1; d.Missed != nil && stream.State.FirstSeq > next {
		d.reported = stream.State.FirstSeq - 1
		d.Missed(next, d.reported)
	}
}

func (d *durable) read(ctx context.Context, stream jetstream.Stream) error {
	if _, err := d.open(ctx, stream); err != nil {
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
		batch, failed := d.collect(ctx, messages)
		if len(batch) > 0 && d.Parallel > 1 {
			handlers.Go(func() error { d.deliver(ctx, batch); return nil })
		} else if len(batch) > 0 {
			d.deliver(ctx, batch)
		}
		if err := cmp.Or(failed, ctx.Err()); err != nil {
			return err
		}
	}
}

func (d *durable) collect(ctx context.Context, messages *puller) (batch []Message, err error) {
	var deadline time.Time
	for size := 0; len(batch) < d.Batch && size < d.BatchBytes; {
		m, err := messages.next(ctx, deadline)
		if err != nil || m.Sequence == 0 {
			return batch, err
		}
		if batch, size = append(batch, m), size+len(m.Body); len(batch) == 1 {
			deadline = time.Now().Add(d.Linger)
		}
	}
	return batch, nil
}

// deliver ignores the errors of acknowledgements: one that is lost causes a redelivery, which handlers allow for.
func (d *durable) deliver(ctx context.Context, batch []Message) {
	held := time.Now()
	err := ctx.Err()
	if err == nil {
		err = retry.Until(ctx, func() error {
			if time.Since(held) > d.AckWait/3 {
				held = time.Now()
				for _, m := range batch {
					_ = m.raw.InProgress()
				}
			}
			return d.handle(ctx, batch)
		}, func(err error) {
			d.bus.log.Warn("cannot handle events; trying again", "consumer", d.Name, "stream", d.Stream, "error", err)
		})
	}
	for _, m := range batch {
		if err == nil {
			_ = m.raw.Ack()
		} else {
			_ = m.raw.Nak()
		}
	}
}
