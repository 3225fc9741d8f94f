// Package demo plays everything around gpuyard that a laptop lacks: GPUs with a past, model servers, clients and jobs.
// The services that it talks to are the real ones. Whatever it publishes is marked as simulated.
package demo

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/ops"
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

// Prices are made up, for the simulated models only, by the GPU-hour.
func Prices() map[string]float64 {
	return map[string]float64{"Simulated H100": 3, "Simulated A100": 1.8, "Simulated L40S": 1.1, "Simulated RTX": 0.8}
}

// Config sets up the demo.
type Config struct {
	Bus *bus.Bus
	Log *slog.Logger
	Ops *ops.Service
	// History is how much of the past to publish, less what an earlier run has.
	History time.Duration
	// EngineListen has an address for each model server.
	EngineListen []string
	// RouterURL is where the traffic goes. With none there is no traffic.
	RouterURL, RouterToken string
}

// Run plays until ctx ends. It is ready once the history is recorded.
func Run(ctx context.Context, c Config) error {
	c.Ops.Set("history", errors.New("not yet recorded"))
	listeners := make([]net.Listener, len(c.EngineListen))
	for i, address := range c.EngineListen {
		var err error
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
