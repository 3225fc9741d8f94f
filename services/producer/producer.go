// Package producer measures one node: its GPUs of every vendor, their processes with their owners, and their faults.
//
// Each interval it publishes one measurement, after that tick's faults. Events pass through a spool, so they arrive
// in order and outlast an outage of NATS. One card, driver or runtime that hangs delays one tick, and silences nothing else.
package producer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/retry"
	"github.com/gpuyard/gpuyard/internal/sim"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/producer/internal/metrics"
)

// ErrNoGPU says that the machine shows no sign of a GPU. A card whose driver is yet to load is waited for instead.
var ErrNoGPU = errors.New("no GPU was found")

// Detect returns an error that is ErrNoGPU if Run would, and nil if there is a GPU to measure or to wait for.
func Detect(ctx context.Context, c Config) error {
	c, err := c.withDefaults()
	if err != nil || c.Source == SourceSim {
		return err
	}
	s := newSources(c)
	defer s.close()
	if err := s.read(ctx, time.Now()).problem(c); errors.Is(err, ErrNoGPU) {
		return err
	}
	return ctx.Err()
}

// Run measures until ctx ends. It fails with ErrNoGPU if its first tick finds none, unless WaitForGPU is set.
func Run(ctx context.Context, c Config) error {
	c, err := c.withDefaults()
	if err != nil {
		return err
	}
	out, err := newOutput(c)
	if err != nil {
		return err
	}
	stop := out.start(ctx)
	if c.Source == SourceSim {
		simulate(ctx, c, out)
	} else {
		err = measure(ctx, c, out)
	}
	return errors.Join(err, stop())
}

func measure(ctx context.Context, c Config, out *output) error {
	if _, err := os.ReadDir(c.ProcRoot); err != nil && c.ProcRoot != "/proc" {
		return fmt.Errorf("--proc-root: %w; mount the host's /proc there", err)
	}
	n := newNode(c, out)
	defer n.close()
	if err := n.tick(ctx); errors.Is(err, ErrNoGPU) && !c.WaitForGPU {
		return err
	}
	for ticker := time.NewTicker(c.Interval); ; {
		select {
		case <-ticker.C:
			_ = n.tick(ctx) // it has logged the problem, and is not ready
		case <-ctx.Done():
			return nil
		}
	}
}

func simulate(ctx context.Context, c Config, out *output) {
	if c.Node != "" {
		c.SimNodes = cmp.Or(c.SimNodes, 1)
	}
	fleet := sim.NewFleet(sim.FleetConfig{Seed: c.Seed, Nodes: c.SimNodes, GPUs: c.SimGPUs, Name: c.Node})
	c.Log.Info("measuring a simulated fleet; every event is marked as simulated", "nodes", fleet.Nodes())
	retry.Every(ctx, c.Interval, func() {
		for _, e := range fleet.Tick(time.Now().Truncate(time.Microsecond), c.Interval) {
			out.send(e, metrics.Extras{})
		}
		c.Ops.Set("gpus", nil)
	})
}

// output is where events go: the metrics, and the stream if there is one.
type output struct {
	source    *events.Source
	metrics   *metrics.Collector
	publisher *bus.Publisher
}

func newOutput(c Config) (out *output, err error) {
	name := cmp.Or(c.Node, SourceSim)
	out = &output{source: events.NewSource("producer/" + name), metrics: metrics.New(c.DCGMNames, 3*c.Interval+time.Minute)}
	if c.Bus != nil {
		out.publisher, err = c.Bus.NewPublisher(bus.PublisherConfig{
			Source: out.source, Node: name, Simulated: c.Source == SourceSim, SpoolDir: c.SpoolDir, SpoolBytes: c.SpoolBytes})
		if err != nil {
			return nil, err
		}
		out.metrics.Spool = out.publisher.Stats
	}
	// NATS is no condition of readiness: the spool and the metrics work without it.
	c.Ops.Set("gpus", errors.New("nothing has been measured yet"))
	return out, c.Ops.Registry.Register(out.metrics)
}

// start delivers until stop is called, which outlasts ctx so that the last tick is spooled.
func (o *output) start(ctx context.Context) (stop func() error) {
	if o.publisher == nil {
		return func() error { return nil }
	}
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	done := make(chan error, 1)
	go func() { done <- o.publisher.Run(ctx) }()
	return func() error { cancel(); return <-done }
}

func (o *output) send(e events.Event, extras metrics.Extras) {
	o.metrics.Observe(e, extras)
	if o.publisher != nil {
		o.publisher.Send(e)
	}
}
