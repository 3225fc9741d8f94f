// Package producer measures one node: its GPUs of every vendor, their processes with their owners, and their faults.
//
// At each tick it publishes the new faults and then one measurement. Events pass through a spool, so they arrive in
// order and outlast an outage of NATS. A full spool drops its oldest events, and reports the gap.
//
// One goroutine measures and another delivers. A card, a driver or a container runtime that hangs delays one tick, and
// everything else is still measured.
package producer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/gpuyard/gpuyard/internal/sim"
	"github.com/gpuyard/gpuyard/services/producer/internal/card"
	"github.com/gpuyard/gpuyard/services/producer/internal/metrics"
)

// ErrNoGPU says that the machine shows no sign of a GPU. A card whose driver has yet to load is waited for.
var ErrNoGPU = errors.New("no GPU was found")

// ErrOnlyIntegrated says that all the machine shows is a processor's graphics. Run measures those, but they take no work.
var ErrOnlyIntegrated = errors.New("only integrated graphics were found")

// Detect looks for GPUs once. It returns nil if there is one that could take work, or one to wait for. Otherwise it
// returns ErrOnlyIntegrated, or an error that wraps ErrNoGPU, as Run would.
func Detect(ctx context.Context, c Config) error {
	c, err := c.withDefaults()
	if err != nil || c.Source == SourceSim {
		return err
	}

	sources := newSources(c)
	defer sources.close()

	read := sources.read(ctx, time.Now())
	if err := read.whyNoCards(c); errors.Is(err, ErrNoGPU) {
		return err
	}

	read.Cards = slices.DeleteFunc(read.Cards, func(c card.Card) bool { return c.Integrated })
	if errors.Is(read.whyNoCards(c), ErrNoGPU) {
		return ErrOnlyIntegrated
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

// measure ticks on the real machine until ctx ends.
func measure(ctx context.Context, c Config, out *output) error {
	if _, err := os.ReadDir(c.ProcRoot); err != nil && c.ProcRoot != "/proc" {
		return fmt.Errorf("--proc-root: %w; mount the host's /proc there", err)
	}

	n := newNode(c, out)
	defer n.close()

	if err := n.tick(ctx); errors.Is(err, ErrNoGPU) && !c.WaitForGPU {
		return err
	}

	for n.schedule.awaitTick(ctx) {
		_ = n.tick(ctx) // the tick has logged any problem, and set readiness
	}
	return nil
}

// simulate publishes the events of a simulated fleet until ctx ends.
func simulate(ctx context.Context, c Config, out *output) {
	if c.Node != "" {
		c.SimNodes = cmp.Or(c.SimNodes, 1)
	}
	fleet := sim.NewFleet(sim.FleetConfig{
		Seed:  c.Seed,
		Nodes: c.SimNodes,
		GPUs:  c.SimGPUs,
		Name:  c.Node,
	})
	c.Log.Info("measuring a simulated fleet; every event is marked as simulated", "nodes", fleet.Nodes())

	ticks := newSchedule(c.Node, c.Interval)
	for due := ctx.Err() == nil; due; due = ticks.awaitTick(ctx) {
		at, span := ticks.stamp(time.Now())
		ticks.awaitTurn(ctx)

		for _, e := range fleet.Tick(at.Truncate(time.Microsecond), span.Round(time.Millisecond)) {
			out.send(e, metrics.Extras{})
		}
		c.Ops.Set(readinessGPUs, nil)
	}
}
