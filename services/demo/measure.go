package demo

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/retry"
	"github.com/gpuyard/gpuyard/internal/sim"
	"github.com/gpuyard/gpuyard/libs/events"
)

const (
	historyInterval = time.Minute
	liveInterval    = 2500 * time.Millisecond
)

// measure publishes the fleet's ticks in one unbroken run: coarse ones until it has caught up with the clock, and then live ones.
func measure(ctx context.Context, c Config, fleet *sim.Fleet) error {
	waiting := func(err error) { c.Log.Warn("waiting for the stream", "error", err) }
	var at time.Time
	if retry.Until(ctx, func() (err error) { at, err = resumeAt(ctx, c, fleet); return err }, waiting) != nil {
		return nil
	}
	for recorded := false; ; {
		interval := liveInterval
		if time.Since(at) > historyInterval && at.Truncate(historyInterval).Equal(at) {
			interval = historyInterval
		}
		next := at.Add(interval)
		if time.Until(next) > 0 && !recorded {
			state, err := c.Bus.State(ctx, bus.Measurements)
			if recorded = err == nil && state.Unrecorded < 100; recorded {
				c.Ops.Check("history", c.Bus.Ready)
			}
		}
		if !retry.Sleep(ctx, time.Until(next)) {
			return nil
		}
		tick := append(fleet.Tick(next, interval), fleet.Decisions(at, next)...)
		if interval == historyInterval { // the live router records the present
			tick = append(withOutage(tick, fleet, next), fleet.Requests(at, interval, Model, tenants)...)
		}
		_ = retry.Until(ctx, func() error { return c.Bus.Publish(ctx, tick...) }, waiting) // it fails only when ctx ends
		at = next
	}
}

// withOutage silences one node for twenty minutes of each past day, so that the reports have unknown time to show.
func withOutage(tick []events.Event, fleet *sim.Fleet, at time.Time) []events.Event {
	silent, _ := fleet.GPU(sim.PartFree)
	return slices.DeleteFunc(tick, func(e events.Event) bool {
		m, ok := e.(*events.Measurement)
		return ok && m.Node == silent && at.UTC().Hour() == 22 && at.UTC().Minute() < 20
	})
}

// resumeAt is where the history begins, or where an earlier run stopped if that is later.
func resumeAt(ctx context.Context, c Config, fleet *sim.Fleet) (time.Time, error) {
	if err := c.Bus.EnsureStreams(ctx); err != nil {
		return time.Time{}, err
	}
	begin := time.Now().Add(-c.History).Truncate(historyInterval)
	stream, err := c.Bus.JetStream().Stream(ctx, string(bus.Measurements))
	if err != nil {
		return begin, err
	}
	node, _ := fleet.GPU(0)
	last, err := stream.GetLastMsgForSubject(ctx, events.Filter(events.TypeMeasurement, node))
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return begin, nil
	} else if err != nil {
		return begin, err
	}
	if e, err := events.Unmarshal(last.Data, ""); err == nil && e.Head().Time().After(begin) {
		return e.Head().Time().Truncate(liveInterval), nil
	}
	return begin, nil
}
