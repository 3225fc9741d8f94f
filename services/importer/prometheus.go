package importer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/retry"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/importer/internal/dcgm"
	"github.com/gpuyard/gpuyard/services/importer/internal/promapi"
)

const (
	// recorderPatience is how long an import that has published everything waits for a recorder that stores nothing.
	recorderPatience = 10 * time.Second
	// recorderPoll is the time between two looks at how far the recorder is.
	recorderPoll = 200 * time.Millisecond
)

// PrometheusConfig describes an import of dcgm-exporter's history. The server's URL and the range are required, and
// RunPrometheus also needs Connect.
type PrometheusConfig struct {
	Server promapi.Server
	// Since and Until bound the samples. One at Until is left out, as in a report.
	Since time.Time
	Until time.Time
	// Selector holds PromQL's label matchers, such as cluster="a", which choose the series.
	Selector string
	// NodeLabel is the label that names the machine. The default is the exporter's own.
	NodeLabel string

	// StateDir is the folder in which an unfinished import keeps its place. Without one, it begins again.
	StateDir string
	// Connect opens the connection to publish on, which RunPrometheus closes.
	Connect func() (*bus.Bus, error)
	// Notes receives lines for a person to read: progress, warnings and the next step. Nil discards them.
	Notes io.Writer
}

// Check refuses settings that no import can use. It sends nothing, and its errors name the command's flags.
func (c PrometheusConfig) Check() error {
	_, err := c.open()
	return err
}

// RunPrometheus publishes each scrape of a node as a measurement. It returns once the recorder has stored them all,
// or, if no recorder is at work, once the stream has them.
func RunPrometheus(ctx context.Context, c PrometheusConfig) (PrometheusSummary, error) {
	source, err := c.open()
	if err != nil {
		return PrometheusSummary{}, err
	}

	b, err := c.Connect()
	if err != nil {
		return PrometheusSummary{}, err
	}
	defer b.Close()

	stream, err := b.State(ctx, bus.Measurements)
	if err != nil {
		return PrometheusSummary{}, err
	}
	mark := openBookmark(source, stream.Created)

	if err := source.publish(ctx, b, mark); err != nil {
		return source.summary, mark.explain(err)
	}
	mark.remove()

	if source.summary.Rows == 0 && !mark.resumed {
		return source.summary, source.nothingFound()
	}
	source.awaitRecorder(ctx, b)
	source.notes.finish(source.summary, source.history.Unnamed)
	source.notes.say("See who held GPUs idle: gpuyard report idle --since " + c.Since.Local().Format(time.DateOnly))
	return source.summary, nil
}

// prometheusSource is a server's history, with what is needed to read it and to tell the user about it.
type prometheusSource struct {
	PrometheusConfig
	client  *promapi.Client
	history *dcgm.History
	notes   *prometheusNotes
	summary PrometheusSummary
}

func (c PrometheusConfig) open() (*prometheusSource, error) {
	client, err := promapi.NewClient(c.Server)
	if err != nil {
		return nil, err
	}

	if now := time.Now(); c.Until.After(now) {
		c.Until = now
	}
	switch {
	case !c.Since.Before(c.Until):
		return nil, errors.New("--since must be in the past, and before --until")
	case c.Since.Year() < 2000:
		return nil, errors.New("--since must be in the year 2000 or later")
	}

	return &prometheusSource{
		PrometheusConfig: c,
		client:           client,
		history:          dcgm.NewHistory(c.NodeLabel),
		notes:            newPrometheusNotes(c),
	}, nil
}

// batch holds the measurements of one block of time.
type batch struct {
	measurements []*events.Measurement
	end          time.Time
}

// read calls onBatch for each block from a time to the range's end.
func (s *prometheusSource) read(ctx context.Context, since time.Time, onBatch func(batch) error) error {
	block := since.Truncate(dcgm.Block)
	selection := promapi.Selection{Names: dcgm.Names(), Matchers: s.Selector}
	scan := s.client.Scan(selection, block.Add(-dcgm.Block), s.Until)
	scan.OnWarning = s.notes.warn
	scan.OnRetry = func(reason string) { s.notes.progress("the server: " + reason) }

	for ; block.Before(s.Until); block = block.Add(dcgm.Block) {
		for !scan.Done() && scan.Reached().Before(block.Add(2*dcgm.Block)) {
			if err := scan.Next(ctx, s.history.Add); err != nil {
				return err
			}
			s.notes.progress("")
		}

		next := batch{end: block.Add(dcgm.Block)}
		if next.end.After(s.Until) {
			next.end = s.Until
		}
		for _, m := range s.history.Take(block) {
			if !m.Time().Before(since) && m.Time().Before(next.end) {
				next.measurements = append(next.measurements, m)
			}
		}
		if err := onBatch(next); err != nil {
			return err
		}
	}
	return nil
}

// publish reads the history while a second goroutine publishes it, and moves the bookmark past what the stream has.
func (s *prometheusSource) publish(ctx context.Context, b *bus.Bus, mark *bookmark) error {
	since := mark.Reached
	queue := make(chan batch, 1)
	sender := &publisher{bus: b, onProgress: func(_ int, waitingFor string) { s.notes.progress(waitingFor) }}

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		for next := range queue {
			unsent := make([]events.Event, len(next.measurements))
			for i, m := range next.measurements {
				unsent[i] = m
			}
			if err := sender.sendAll(ctx, unsent); err != nil {
				return err
			}

			s.count(next)
			if len(unsent) > 0 {
				mark.advance(next.end)
			}
		}
		return nil
	})

	readErr := s.read(ctx, since, func(next batch) error {
		select {
		case queue <- next:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	})
	close(queue)

	// A failure to publish cancels the read, so it is the cause to report.
	publishErr := group.Wait()
	return cmp.Or(publishErr, readErr)
}

// count adds a batch that is done to the summary and to the progress.
func (s *prometheusSource) count(done batch) {
	for _, m := range done.measurements {
		s.summary.add(m)
	}
	s.notes.advance(s.summary.Rows, done.end)
}

// awaitRecorder waits while the recorder stores what is in the stream, so that a report right after the import is whole.
func (s *prometheusSource) awaitRecorder(ctx context.Context, b *bus.Bus) {
	stream, err := b.State(ctx, bus.Measurements)
	var stored uint64
	lastProgress := time.Now()

	for err == nil && time.Since(lastProgress) < recorderPatience {
		var floor uint64
		floor, err = b.Acknowledged(ctx, bus.Measurements, bus.RecorderConsumer)
		if floor >= stream.LastSequence {
			return
		}
		if floor > stored {
			stored = floor
			lastProgress = time.Now()
		}

		s.notes.progress(fmt.Sprintf("the recorder, which has %d events to store", stream.LastSequence-floor))
		retry.Sleep(ctx, recorderPoll)
	}
	s.notes.say("The stream has every row, and reports will show them once a recorder has stored them.")
}

// nothingFound explains an import that has no row.
func (s *prometheusSource) nothingFound() error {
	if s.history.Unnamed > 0 {
		return errors.New("no series names both its node and its GPU; give --node-label a label that they have")
	}
	return fmt.Errorf("%s has no samples of dcgm-exporter, such as DCGM_FI_DEV_GPU_UTIL, in this range; "+
		"check --since, --selector and --prometheus-tenant", s.client)
}
