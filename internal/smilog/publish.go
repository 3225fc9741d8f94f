package smilog

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/retry"
	"github.com/gpuyard/gpuyard/libs/events"
)

const (
	maxBatch = 2048
	// eventBytes is more than one row takes in the stream.
	eventBytes = 1 << 10
	// outageLimit is how long an import waits for NATS to come back.
	outageLimit = 2 * time.Minute
)

// Importer publishes a log's rows as measurements of one node.
type Importer struct {
	Options
	Bus  *bus.Bus
	Node string
	// OnSkip is told of each line left out.
	OnSkip func(Skip)
	// OnProgress is told how many rows the stream has, and what the import waits for, if anything.
	// It is called from another goroutine than OnSkip.
	OnProgress func(rows int, waiting string)

	published int
}

// Import returns once the stream has acknowledged every row that could be read. It waits while the
// recorder is behind. The summary counts the acknowledged rows, and holds even with an error.
func (im *Importer) Import(ctx context.Context, log io.Reader) (Summary, error) {
	group, ctx := errgroup.WithContext(ctx)
	queue := make(chan events.Event, maxBatch)
	group.Go(func() error { return im.drain(ctx, queue) })
	run := events.NewID()
	summary, readErr := Read(log, im.Options, func(row *Row) error {
		select {
		case queue <- row.Event(im.Node, run):
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}, im.OnSkip)
	close(queue)
	err := group.Wait()
	summary.Rows = im.published
	return summary, cmp.Or(err, readErr)
}

// drain publishes whatever is queued, so that rows from a slow pipe do not wait for a full batch.
func (im *Importer) drain(ctx context.Context, queue <-chan events.Event) error {
	batch := make([]events.Event, 0, maxBatch)
	for first := range queue {
		for batch = append(batch[:0], first); len(batch) < maxBatch && len(queue) > 0; {
			batch = append(batch, <-queue)
		}
		for rest := batch; len(rest) > 0; {
			sent, err := im.sendThroughOutage(ctx, rest)
			if err != nil {
				return err
			}
			rest, im.published = rest[sent:], im.published+sent
			im.OnProgress(im.published, "")
		}
	}
	return nil
}

func (im *Importer) sendThroughOutage(ctx context.Context, batch []events.Event) (int, error) {
	var deadline time.Time
	for {
		sent, err := im.send(ctx, batch)
		if err == nil || ctx.Err() != nil {
			return sent, err
		}
		if deadline.IsZero() {
			deadline = time.Now().Add(outageLimit)
		}
		if time.Now().After(deadline) {
			return 0, fmt.Errorf("NATS took nothing for %s: %w", outageLimit, err)
		}
		im.OnProgress(im.published, "NATS: "+err.Error())
		if !retry.Sleep(ctx, 500*time.Millisecond) {
			return 0, ctx.Err()
		}
	}
}

// send publishes as much of the batch as fills a quarter of the stream at most.
func (im *Importer) send(ctx context.Context, batch []events.Event) (int, error) {
	state, err := im.Bus.WaitForRoom(ctx, bus.Measurements, func(s bus.StreamState) {
		im.OnProgress(im.published, fmt.Sprintf("the recorder, which has %d events to store (is it running?)", s.Unrecorded))
	})
	if err != nil {
		return 0, err
	}
	room := int64(len(batch))
	for _, limit := range []int64{state.MaxMessages, state.MaxBytes / eventBytes} {
		if limit > 0 {
			room = min(room, max(1, limit/4))
		}
	}
	return int(room), im.Bus.Publish(ctx, batch[:room]...)
}
