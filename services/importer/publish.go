package importer

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/retry"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/importer/internal/smilog"
)

const (
	// maxBatch bounds the events of one publish, and also the queue that waits for it.
	maxBatch = 2048
	// maxRowBytes is more than one device, process or owner takes in the stream.
	maxRowBytes = 2 << 10
	// outageLimit is how long an import waits for NATS to come back.
	outageLimit = 2 * time.Minute
	// outagePause is the time between attempts while NATS is away.
	outagePause = 500 * time.Millisecond
)

// publish reads the log while a second goroutine publishes its rows. It returns once the stream has acknowledged
// every row that could be read.
func (s *source) publish(ctx context.Context, b *bus.Bus) (Summary, error) {
	queue := make(chan events.Event, maxBatch)
	sender := &publisher{bus: b, onProgress: s.notes.progress}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return sender.drain(ctx, queue) })

	runID := events.NewID()
	summary, readErr := s.read(func(row *smilog.Row) error {
		select {
		case queue <- row.Event(s.node, runID):
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	})
	close(queue)

	// A failure to publish cancels the read, so it is the cause to report.
	publishErr := group.Wait()
	summary.Rows = sender.published
	return summary, cmp.Or(publishErr, readErr)
}

// publisher sends measurements to the stream no faster than the recorder stores them.
type publisher struct {
	bus *bus.Bus
	// onProgress is told how many events the stream has, and what the publisher waits for, if anything.
	onProgress func(published int, waitingFor string)
	// published counts the events that the stream has acknowledged.
	published int
}

// drain publishes the queue's events until it is closed. Each batch is whatever is queued at that time, so that rows
// from a slow pipe do not wait for a full one.
func (p *publisher) drain(ctx context.Context, queue <-chan events.Event) error {
	batch := make([]events.Event, 0, maxBatch)
	for first := range queue {
		batch = append(batch[:0], first)
		for len(batch) < maxBatch && len(queue) > 0 {
			batch = append(batch, <-queue)
		}

		if err := p.sendAll(ctx, batch); err != nil {
			return err
		}
	}
	return nil
}

// sendAll returns once the stream has acknowledged the whole batch.
func (p *publisher) sendAll(ctx context.Context, batch []events.Event) error {
	for len(batch) > 0 {
		sent, err := p.sendWithRetries(ctx, batch)
		if err != nil {
			return err
		}
		batch = batch[sent:]
		p.published += sent
		p.onProgress(p.published, "")
	}
	return nil
}

// sendWithRetries repeats send until it works, or until outageLimit has passed since its first failure.
func (p *publisher) sendWithRetries(ctx context.Context, batch []events.Event) (int, error) {
	var deadline time.Time
	for {
		sent, err := p.send(ctx, batch)
		if err == nil || ctx.Err() != nil {
			return sent, err
		}

		if deadline.IsZero() {
			deadline = time.Now().Add(outageLimit)
		}
		if time.Now().After(deadline) {
			return 0, fmt.Errorf("NATS took nothing for %s: %w", outageLimit, err)
		}
		p.onProgress(p.published, "NATS: "+err.Error())
		if !retry.Sleep(ctx, outagePause) {
			return 0, ctx.Err()
		}
	}
}

// send waits until the recorder has caught up, and then publishes the start of the batch: at most as many events as
// fill a quarter of the stream. It returns their number.
func (p *publisher) send(ctx context.Context, batch []events.Event) (int, error) {
	state, err := p.bus.WaitForRoom(ctx, bus.Measurements, func(state bus.StreamState) {
		waitingFor := fmt.Sprintf("the recorder, which has %d events to store (is it running?)", state.Unrecorded)
		p.onProgress(p.published, waitingFor)
	})
	if err != nil {
		return 0, err
	}

	mostRows := 1
	for _, event := range batch {
		if m, ok := event.(*events.Measurement); ok {
			mostRows = max(mostRows, len(m.Devices)+len(m.Processes)+len(m.Workloads))
		}
	}

	count := int64(len(batch))
	for _, capacity := range []int64{state.MaxMessages, state.MaxBytes / int64(mostRows*maxRowBytes)} {
		if capacity > 0 {
			count = min(count, max(1, capacity/4))
		}
	}
	return int(count), p.bus.Publish(ctx, batch[:count]...)
}
