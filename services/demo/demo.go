// Package demo plays everything around gpuyard that a laptop lacks: GPUs with a past, model servers, clients and jobs.
// The services that it talks to are the real ones. Whatever it publishes is marked as simulated.
package demo

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/gpuyard/gpuyard/internal/ops"
	"github.com/gpuyard/gpuyard/internal/retry"
	"github.com/gpuyard/gpuyard/internal/sim"
	"github.com/gpuyard/gpuyard/internal/sim/engine"
	"github.com/gpuyard/gpuyard/internal/sim/traffic"
)

const (
	// Engines is the number of model servers, one on each of the fleet's serving GPUs.
	Engines = sim.ServingParts
	// Model is the name that they answer to.
	Model = "demo"

	requestsPerSecond = 1
)

var tenants = []string{"support", "search", "docs"}

// prices are made up, for the simulated models only, by the GPU-hour.
var prices = map[string]float64{
	"Simulated H100": 3,
	"Simulated A100": 1.8,
	"Simulated L40S": 1.1,
	"Simulated RTX":  0.8,
}

// Run simulates until ctx ends. It is ready once the history is recorded.
func Run(ctx context.Context, c Config) error {
	c, err := c.withDefaults()
	if err != nil {
		return err
	}
	if c.Bus == nil {
		return errors.New("the demo needs a connection to NATS")
	}

	if c.SetPrice != nil {
		setPrices(ctx, c)
	}
	c.Ops.Set("history", errors.New("not yet recorded"))

	listeners := make([]net.Listener, len(c.EngineListen))
	for i, address := range c.EngineListen {
		if listeners[i], err = ops.Listen(address, false); err != nil {
			return fmt.Errorf("--engine-listen: %w", err)
		}
		defer listeners[i].Close()
	}
	fleet := newFleet(listeners)
	group, ctx := errgroup.WithContext(ctx)
	for _, listener := range listeners {
		group.Go(func() error {
			return ops.Serve(ctx, listener, engine.NewServer(engine.ServerConfig{Model: Model}), time.Second)
		})
	}
	group.Go(func() error { return measure(ctx, c, fleet) })
	for _, user := range []string{"vision", "speech"} {
		group.Go(func() error { return runJobs(ctx, c, fleet, user) })
	}
	if c.RouterURL != "" {
		clients := traffic.Client{URL: c.RouterURL, Model: Model, Token: c.RouterToken, Tenants: tenants}
		group.Go(func() error {
			clients.Play(ctx, traffic.Generate(uint64(time.Now().Unix()), requestsPerSecond))
			return nil
		})
	}
	return group.Wait()
}

// setPrices stores the prices, and waits for the database if it must.
func setPrices(ctx context.Context, c Config) {
	waiting := func(err error) { c.Log.Warn("waiting for the database", "error", err) }
	for model, price := range prices {
		store := func() error { return c.SetPrice(ctx, model, price) }
		_ = retry.Until(ctx, store, waiting) // it fails only when ctx ends
	}
}

// newFleet puts the first node at this machine's address, so that the router finds its workers' GPUs as it would real ones.
func newFleet(engines []net.Listener) *sim.Fleet {
	config := sim.FleetConfig{Name: "demo"}
	for _, listener := range engines {
		config.Listens = append(config.Listens, []string{listener.Addr().String()})
	}
	interfaces, _ := net.InterfaceAddrs() // without them the router only lacks the GPUs
	for _, address := range interfaces {
		if network, ok := address.(*net.IPNet); ok && !network.IP.IsLoopback() {
			config.Addresses = []string{network.IP.String()} // only the first, since containers' networks come and go
			break
		}
	}
	return sim.NewFleet(config)
}
