package recorder

import (
	"context"
	"time"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/retry"
	"github.com/gpuyard/gpuyard/services/recorder/internal/store"
)

// rewindPause keeps two recorders that share a stream but not a database from rewinding it for ever.
const rewindPause = 10 * time.Minute

// watchStreams creates the streams and then keeps their gauges.
func (r *recorder) watchStreams(ctx context.Context) {
	if retry.Until(ctx, func() error { return r.Bus.EnsureStreams(ctx) }, func(err error) {
		r.Ops.Set("nats", err)
		r.Log.Warn("waiting for NATS", "error", err)
	}) != nil {
		return
	}
	r.Ops.Check("nats", r.Bus.Ready)
	retry.Every(ctx, r.UpkeepInterval, func() {
		for _, stream := range bus.Streams() {
			if err := r.gauge(ctx, stream); err != nil {
				r.metrics.hide(stream)
			}
		}
	})
}

func (r *recorder) gauge(ctx context.Context, stream bus.Stream) error {
	state, err := r.Bus.State(ctx, stream)
	if err != nil {
		return err
	}
	var lag time.Duration
	if state.Unrecorded > 0 {
		if lag, err = r.Bus.Lag(ctx, stream, bus.RecorderConsumer); err != nil {
			return err
		}
	}
	r.metrics.show(state, lag)
	return nil
}

// audit compares each stream with the database's receipts, until ctx ends.
func (r *recorder) audit(ctx context.Context) {
	var auditors []*auditor
	for _, stream := range bus.Streams() {
		auditors = append(auditors, &auditor{recorder: r, stream: stream})
	}
	retry.Every(ctx, r.UpkeepInterval, func() {
		for _, a := range auditors {
			if err := a.pass(ctx); err != nil && ctx.Err() == nil {
				a.previous = bus.StreamState{}
				r.Log.Debug("cannot look for gaps", "stream", a.stream, "error", err)
				r.metrics.failures.WithLabelValues("audit").Inc()
				r.recheckSchema(ctx, err)
			}
		}
	})
}

type auditor struct {
	*recorder
	stream bus.Stream
	// previous is the stream as it was at seen, when the database was answering.
	previous      bus.StreamState
	seen, rewound time.Time
}

func (a *auditor) pass(ctx context.Context) error {
	// The floor also rises when events are dropped, so it is read before the stream's first sequence.
	floor, err := a.Bus.Acknowledged(ctx, a.stream, bus.RecorderConsumer)
	if err != nil {
		return err
	}
	state, err := a.Bus.State(ctx, a.stream)
	if err != nil {
		return err
	}
	if err := a.refill(ctx, state, min(floor, state.LastSequence)); err != nil {
		return err
	}
	return a.reportGaps(ctx, state)
}

// refill reads the stream again if the database lacks events that were acknowledged, as it does
// after a restore, or a failover to a replica that was behind.
func (a *auditor) refill(ctx context.Context, state bus.StreamState, floor uint64) error {
	if state.Messages == 0 || time.Since(a.rewound) < rewindPause {
		return nil
	}
	unseen, err := a.store.Unseen(ctx, store.Stream{Name: string(a.stream), Created: state.Created}, state.FirstSequence, floor)
	deleted := state.LastSequence - state.FirstSequence + 1 - state.Messages
	if err != nil || unseen <= deleted {
		return err
	}
	a.Log.Warn("the database lacks events that were recorded before; reading the stream again", "stream", a.stream, "events", unseen-deleted)
	if err := a.Bus.Rewind(ctx, a.stream, bus.RecorderConsumer); err != nil {
		return err
	}
	a.rewound = time.Now()
	return nil
}

// reportGaps judges the stream as it was AckWait ago, since a recorder may still hold, and then
// store, events that the stream has just dropped.
func (a *auditor) reportGaps(ctx context.Context, now bus.StreamState) error {
	if !a.previous.Created.Equal(now.Created) {
		a.previous, a.seen = now, time.Now()
	}
	if time.Since(a.seen) < a.AckWait {
		return a.store.Ping(ctx)
	}
	gaps, err := a.store.ReportGaps(ctx, store.Stream{Name: string(a.stream), Created: now.Created}, a.previous.FirstSequence)
	for _, gap := range gaps {
		a.Log.Warn("events were lost; see gpuyard.gaps", "stream", a.stream, "detail", gap.Detail)
		a.metrics.gap("stream", gap.Lost)
	}
	a.previous, a.seen = now, time.Now()
	return err
}
