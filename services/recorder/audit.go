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

// audit compares each stream with the database's receipts, until ctx ends.
func (r *recorder) audit(ctx context.Context) {
	var auditors []*auditor
	for _, stream := range bus.Streams() {
		auditors = append(auditors, &auditor{recorder: r, stream: stream})
	}

	retry.Every(ctx, r.UpkeepInterval, func() {
		for _, a := range auditors {
			if a.stream == bus.Fleet && r.Bus.OpenFleet(ctx) != nil {
				continue // its consumer has said why
			}
			if err := a.pass(ctx); err != nil && ctx.Err() == nil {
				a.previous = bus.StreamState{}
				r.Log.Debug("cannot look for gaps", "stream", a.stream, "error", err)
				r.metrics.failures.WithLabelValues("audit").Inc()
				r.recheckSchema(ctx, err)
			}
		}
	})
}

// An auditor finds the events of one stream that the database lacks. It has those that the stream
// still holds read again, and reports the others as gaps.
type auditor struct {
	*recorder
	stream bus.Stream
	// previous is the stream as it was at previousAt. The database has been answering ever since.
	previous   bus.StreamState
	previousAt time.Time
	rewoundAt  time.Time
}

func (a *auditor) pass(ctx context.Context) error {
	// This floor also rises when events are dropped, so it is read before the stream's first sequence.
	acknowledged, err := a.Bus.Acknowledged(ctx, a.stream, bus.RecorderConsumer)
	if err != nil {
		return err
	}
	state, err := a.Bus.State(ctx, a.stream)
	if err != nil {
		return err
	}

	if err := a.refill(ctx, state, min(acknowledged, state.LastSequence)); err != nil {
		return err
	}
	return a.reportGaps(ctx, state)
}

// refill reads the stream again if the database lacks events up to the acknowledged sequence, as it
// does after a restore, or a failover to a replica that was behind.
func (a *auditor) refill(ctx context.Context, state bus.StreamState, acknowledged uint64) error {
	if state.Messages == 0 || time.Since(a.rewoundAt) < rewindPause {
		return nil
	}

	stream := store.Stream{Name: string(a.stream), Created: state.Created}
	unseen, err := a.store.Unseen(ctx, stream, state.FirstSequence, acknowledged)
	if err != nil {
		return err
	}
	// A message that an operator deleted has no receipt either, and reading again would not bring it.
	deleted := state.LastSequence - state.FirstSequence + 1 - state.Messages
	if unseen <= deleted {
		return nil
	}

	a.Log.Warn("the database lacks events that were recorded before; reading the stream again",
		"stream", a.stream, "events", unseen-deleted)
	if err := a.Bus.Rewind(ctx, a.stream, bus.RecorderConsumer); err != nil {
		return err
	}
	a.rewoundAt = time.Now()
	return nil
}

// reportGaps judges the stream as it was AckWait ago, since a recorder may still hold, and then
// store, events that the stream has just dropped.
func (a *auditor) reportGaps(ctx context.Context, current bus.StreamState) error {
	if !a.previous.Created.Equal(current.Created) {
		a.remember(current)
	}
	if time.Since(a.previousAt) < a.AckWait {
		return a.store.Ping(ctx)
	}

	stream := store.Stream{Name: string(a.stream), Created: current.Created}
	gaps, err := a.store.ReportGaps(ctx, stream, a.previous.FirstSequence)
	for _, gap := range gaps {
		a.Log.Warn("events were lost; see gpuyard.gaps", "stream", a.stream, "detail", gap.Detail)
		a.metrics.countGap("stream", gap.Lost)
	}
	a.remember(current)
	return err
}

func (a *auditor) remember(state bus.StreamState) {
	a.previous = state
	a.previousAt = time.Now()
}
