package recorder

import (
	"context"
	"time"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/services/recorder/internal/store"
)

// A batch is bounded in events and in bytes, and so is the recorder's memory.
const (
	batchEvents = 2048
	batchBytes  = 8 << 20
	linger      = 50 * time.Millisecond
)

// consume stores one stream's events until ctx ends.
func (r *recorder) consume(ctx context.Context, stream bus.Stream) {
	connections, parallel := 1, 1
	if stream == bus.Measurements {
		// One more batch is decoded meanwhile, so that a connection never waits for that.
		connections, parallel = r.Writers, r.Writers+1
	}
	writers, turns := make(chan *store.Writer, parallel), make(chan struct{}, connections)
	for range parallel {
		writers <- r.store.NewWriter()
	}
	r.Bus.Consume(ctx, bus.Consumer{
		Name: bus.RecorderConsumer, Stream: stream, Batch: batchEvents, BatchBytes: batchBytes,
		Parallel: parallel, Linger: linger, AckWait: r.AckWait, MaxUnacked: 64 * batchEvents,
	}, func(ctx context.Context, batch []bus.Message) error {
		writer := <-writers
		defer func() { writers <- writer }()
		err := r.record(ctx, writer, turns, stream, batch)
		r.Ops.Set("storing "+string(stream), err)
		if err != nil && ctx.Err() == nil {
			r.metrics.failures.WithLabelValues("write").Inc()
			r.recheckSchema(ctx, err)
		}
		return err
	})
}

// record returns nil once the batch may be acknowledged. It holds a place in turns while it uses the database.
func (r *recorder) record(ctx context.Context, writer *store.Writer, turns chan struct{}, stream bus.Stream, batch []bus.Message) error {
	messages, sequences := make([]store.Message, len(batch)), make([]uint64, len(batch))
	for i, m := range batch {
		messages[i] = store.Message{Subject: m.Subject, ContentType: m.ContentType, Body: m.Body, Published: m.Stored, Redelivered: m.Redelivered}
		sequences[i] = m.Sequence
	}
	write := writer.Prepare(messages)
	turns <- struct{}{}
	defer func() { <-turns }()
	result, err := write(ctx)
	if err != nil {
		return err
	}
	r.metrics.count(stream, result)
	if len(result.Dead) > 0 {
		first := result.Dead[0]
		r.Log.Warn("set messages aside in gpuyard.dead_letters", "count", len(result.Dead), "subject", first.Subject, "reason", first.Reason)
	}
	return r.store.Receive(ctx, store.Stream{Name: string(stream), Created: batch[0].StreamCreated}, sequences)
}
