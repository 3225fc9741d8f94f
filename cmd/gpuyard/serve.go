package main

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/ops"
)

// service is what every service's Config is filled from. The service adds its own readiness checks to Ops.
type service struct {
	Bus *bus.Bus // nil if the service runs without NATS
	Log *slog.Logger
	Ops *ops.Service
}

// hostedOps is the context key under which `up` gives a service its Ops. `up` then serves the routes for them all.
type hostedOps struct{}

// natsNeed says whether a service can do without NATS.
type natsNeed int

const (
	natsRequired   natsNeed = iota
	natsUnlessNone          // --nats-url none turns it off
	natsIfGiven             // it is off unless a URL is given
)

// serviceFlags are those that all services share.
type serviceFlags struct {
	cmd           *cobra.Command
	need          natsNeed
	nats          *natsFlags
	metricsListen string
}

// bindService adds the shared flags. Each service has a metrics port of its own, from 9400 up.
func bindService(cmd *cobra.Command, need natsNeed, metricsPort int) *serviceFlags {
	f := &serviceFlags{cmd: cmd, need: need, nats: bindNATS(cmd)}
	cmd.Flags().StringVar(&f.metricsListen, "metrics-listen", fmt.Sprint("127.0.0.1:", metricsPort),
		"`address` of /healthz, /readyz and /metrics; if the default is taken, a free port is")
	cmd.Flags().IntVar(&f.nats.Replicas, "replicas", 1, "copies of each stream and bucket that this service creates")
	return f
}

// serve runs a service, named after its command, until a signal ends it.
func (f *serviceFlags) serve(run func(context.Context, service) error) error {
	name := f.cmd.Name()
	s := service{Log: slog.With("service", name), Ops: ops.New(name)}
	switch url := f.nats.URL; {
	case url == "none" && f.need == natsRequired:
		return usagef("%s cannot run without NATS: set --nats-url", name)
	case url != "none" && (url != "" || f.need != natsIfGiven):
		options := f.nats.options(name)
		options.Background, options.Log = true, s.Log
		var err error
		if s.Bus, err = bus.Connect(options); err != nil {
			return err
		}
		defer s.Bus.Close()
	}
	if shared, hosted := f.cmd.Context().Value(hostedOps{}).(*ops.Service); hosted {
		s.Ops = shared
		return s.run(f.cmd.Context(), run)
	}
	listener, err := ops.Listen(f.metricsListen, !f.cmd.Flags().Changed("metrics-listen"))
	if err != nil {
		return fmt.Errorf("--metrics-listen: %w", err)
	}
	s.Log.Info("started", "version", version(), "metrics", "http://"+listener.Addr().String()+"/metrics")
	// The routes outlive the signal, so that a draining service is still seen.
	serving, finished := context.WithCancel(context.WithoutCancel(f.cmd.Context()))
	group, ctx := errgroup.WithContext(f.cmd.Context())
	group.Go(func() error { return ops.Serve(serving, listener, ops.Handler(s.Ops), time.Second) })
	group.Go(func() error { defer finished(); return s.run(ctx, run) })
	return group.Wait()
}

// run runs the service, and answers `gpuyard status` for it. Producers are too many for that, and show by their measurements.
func (s service) run(ctx context.Context, run func(context.Context, service) error) error {
	if s.Bus != nil && s.Ops.Name != "producer" {
		stop, err := ops.Announce(ctx, s.Bus, s.Ops, version())
		if err != nil {
			return err
		}
		defer stop()
	}
	if err := run(ctx, s); err != nil && ctx.Err() == nil {
		return err
	}
	return nil
}
