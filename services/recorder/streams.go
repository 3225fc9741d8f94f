package recorder

import (
	"context"
	"time"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/retry"
)

// watchStreams creates the streams, and then keeps their gauges up to date until ctx ends.
func (r *recorder) watchStreams(ctx context.Context) {
	err := retry.Until(ctx, func() error { return r.Bus.EnsureStreams(ctx) }, func(err error) {
		r.Ops.Set("nats", err)
		r.Log.Warn("waiting for NATS", "error", err)
	})
	if err != nil {
		return
	}
	r.Ops.Check("nats", r.Bus.Ready)

	retry.Every(ctx, r.UpkeepInterval, func() {
		for _, stream := range bus.Streams() {
			if err := r.updateGauges(ctx, stream); err != nil {
				r.metrics.deleteGauges(stream)
			}
		}
	})
}

func (r *recorder) updateGauges(ctx context.Context, stream bus.Stream) error {
	state, err := r.Bus.State(ctx, stream)
	if err != nil {
		return err
	}

	var lag time.Duration
	if state.Unrecorded > 0 {
		lag, err = r.Bus.Lag(ctx, stream, bus.RecorderConsumer)
		if err != nil {
			return err
		}
	}

	r.metrics.setGauges(state, lag)
	return nil
}
