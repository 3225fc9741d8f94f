// Package service runs any of gpuyard's services in this process, alone under its own command or with the others
// under `up`. It gives each a connection to NATS, a logger and a place for its readiness checks and metrics.
//
// A running service owns its connection, which is closed after the service has returned.
package service

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/ops"
)

// Service is a service with its Config, ready to be run once.
type Service struct {
	// Name is that of its command, such as recorder.
	Name string
	// Ops holds its readiness checks and metrics.
	Ops *ops.Service

	run func(context.Context, environment) error
}

// environment is the part of every service's Config that the process provides.
type environment struct {
	bus *bus.Bus // nil if the service runs without NATS
	log *slog.Logger
	ops *ops.Service
}

func newService(name string, run func(context.Context, environment) error) *Service {
	return &Service{Name: name, Ops: ops.New(name), run: run}
}

// Options say where a service runs.
type Options struct {
	// NATS says how to connect. With none, the service runs without NATS.
	NATS *bus.Options
	// Version is the program's, which `gpuyard status` shows.
	Version string
}

// Metrics says where a service that has the process to itself serves /healthz, /readyz and /metrics.
type Metrics struct {
	// Listen is host:port.
	Listen string
	// OrFreePort takes a free port on the same host if that one is busy.
	OrFreePort bool
}

// Run runs the service until ctx ends. The caller serves its Ops.
func (s *Service) Run(ctx context.Context, options Options) error {
	env, err := s.open(options)
	if err != nil {
		return err
	}
	defer env.close()
	return s.runAnnounced(ctx, env, options.Version)
}

// RunAlone runs the service until ctx ends, and serves its Ops too.
func (s *Service) RunAlone(ctx context.Context, options Options, metrics Metrics) error {
	env, err := s.open(options)
	if err != nil {
		return err
	}
	defer env.close()

	listener, err := ops.Listen(metrics.Listen, metrics.OrFreePort)
	if err != nil {
		return fmt.Errorf("--metrics-listen: %w", err)
	}
	env.log.Info("started", "version", options.Version, "metrics", "http://"+listener.Addr().String()+"/metrics")

	// The routes are served until the service has returned, so that one that drains after a signal is still seen.
	serving, stopServing := context.WithCancel(context.WithoutCancel(ctx))
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		return ops.Serve(serving, listener, ops.Handler(s.Ops), time.Second)
	})
	group.Go(func() error {
		defer stopServing()
		return s.runAnnounced(ctx, env, options.Version)
	})
	return group.Wait()
}

// open connects in the background, so that a service starts while NATS is away.
func (s *Service) open(options Options) (environment, error) {
	env := environment{log: slog.With("service", s.Name), ops: s.Ops}
	if options.NATS == nil {
		return env, nil
	}

	nats := *options.NATS
	nats.Name = "gpuyard " + s.Name
	nats.Background = true
	nats.Log = env.log

	var err error
	env.bus, err = bus.Connect(nats)
	return env, err
}

func (e environment) close() {
	if e.bus != nil {
		e.bus.Close()
	}
}

// runAnnounced runs the service, and answers `gpuyard status` for it. An error after ctx has ended is not a failure.
func (s *Service) runAnnounced(ctx context.Context, env environment, version string) error {
	// There are too many producers to ask. Their measurements show that they run.
	if env.bus != nil && s.Name != "producer" {
		stop, err := ops.Announce(ctx, env.bus, s.Ops, version)
		if err != nil {
			return err
		}
		defer stop()
	}

	if err := s.run(ctx, env); err != nil && ctx.Err() == nil {
		return err
	}
	return nil
}
