package main

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpuyard/gpuyard/internal/envfile"
	"github.com/gpuyard/gpuyard/internal/ops"
	"github.com/gpuyard/gpuyard/internal/retry"
	"github.com/gpuyard/gpuyard/internal/stack"
	"github.com/gpuyard/gpuyard/services/recorder"
)

// usualPorts are tried first in the default folder. Any other folder takes free ports, so that several can run at once.
var usualPorts = map[string]int{"nats": 4222, "postgres": 5433, "console": 8080, "router": 8000, "metrics": 9400}

// up is everything in one process.
type up struct {
	cmd                  *cobra.Command
	config               stack.LocalConfig
	metricsListen        string
	demo, demoWithoutGPU bool
	producer             *producerFlags
	noGPU                error

	all   map[string]*hosted
	local *stack.Local
}

func newUpCommand() *cobra.Command {
	u := &up{all: map[string]*hosted{}, cmd: &cobra.Command{
		Use:   "up",
		Short: "Run everything in one process, with its own NATS and PostgreSQL",
		Long: `Run every service in one process, with an embedded NATS and a private PostgreSQL, until Ctrl-C.
Once ready it writes the file env in its folder, where the other commands find it.

Each service's own flags work here too. Those that several services have take the service's name first,
as in --router-policy, --planner-config or --console-token. The router runs once it is given workers.`,
		Example:     "  gpuyard up --demo\n  gpuyard up --worker http://127.0.0.1:8001 --worker http://127.0.0.1:8002",
		Args:        cobra.NoArgs,
		Annotations: map[string]string{noEnvFile: ""},
	}}
	flags := u.cmd.Flags()
	flags.StringVar(&u.config.Dir, "dir", "", "`folder` for the data and credentials (default: ~/.local/share/gpuyard)")
	flags.BoolVar(&u.demo, "demo", false, "add a simulated fleet with a day of history, model servers, traffic and jobs")
	flags.BoolVar(&u.demoWithoutGPU, "demo-without-gpu", false, "as --demo, but only if this machine shows no GPU")
	flags.StringVar(&u.config.DatabaseURL, "database-url", "", "use this PostgreSQL, not a private one")
	flags.StringVar(&u.config.NATSListen, "nats-listen", "", "`address` of NATS; 0.0.0.0:4222 lets other machines join (default: a free port on loopback)")
	flags.BoolVar(&u.config.SyncAlways, "sync-always", false, "have NATS write each event through to the disk, not every two minutes")
	flags.StringVar(&u.metricsListen, "metrics-listen", "", "`address` of /healthz, /readyz and /metrics (default: a free port on loopback)")
	producerCmd, producerFlags := newProducerCommandWithFlags()
	u.producer, u.all["demo"] = producerFlags, host(&cobra.Command{}, newDemoCommand()) // whose flags up keeps to itself
	for _, cmd := range []*cobra.Command{
		producerCmd, newRecorderCommand(), newTrendsCommand(), newAdmissionCommand(), newPlannerCommand(), newConsoleCommand(), newRouterCommand(),
	} {
		u.all[cmd.Name()] = host(u.cmd, cmd)
	}
	u.cmd.RunE = func(cmd *cobra.Command, _ []string) error { return u.run(cmd.Context()) }
	return u.cmd
}

func (u *up) run(ctx context.Context) (err error) {
	if u.config.Log = slog.With("service", "up"); u.config.Dir == "" {
		u.config.Dir, u.config.Ports = envfile.DefaultDir(), usualPorts
	}
	if stack.IsPrivate(u.config.DatabaseURL) && !typed(u.cmd, "database-url") {
		u.config.DatabaseURL = "" // the shell has loaded the env file of an earlier run
	}
	if err := u.detect(ctx); err != nil {
		return err
	}
	if u.local, err = stack.StartLocal(ctx, u.config); err != nil {
		return unlessInterrupted(ctx, err)
	}
	defer u.local.Stop()
	if _, _, err := recorder.Migrate(ctx, u.local.DatabaseURL); err != nil {
		return unlessInterrupted(ctx, err)
	}
	return unlessInterrupted(ctx, u.serve(ctx))
}

func unlessInterrupted(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// serve starts the services, and stops them in reverse, so that each outlives those that depend on it.
func (u *up) serve(ctx context.Context) error {
	services, err := u.plan()
	if err != nil {
		return err
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var probes []*ops.Service
	for _, h := range services {
		probes = append(probes, h.ops)
	}
	listener, err := ops.Listen(u.metricsListen, false)
	if err != nil {
		return fmt.Errorf("--metrics-listen: %w", err)
	}
	go func() { fail(ops.Serve(ctx, listener, ops.Handler(probes...), time.Second)) }()
	for _, h := range services {
		defer h.start(ctx, fail)()
		if awaitReady(ctx, h.ops); ctx.Err() != nil {
			return context.Cause(ctx)
		}
	}
	if err := u.announce(listener.Addr().String()); err != nil {
		return err
	}
	<-ctx.Done()
	u.config.Log.Info("stopping")
	return context.Cause(ctx)
}

// readyWait is how long a service may hold up the start. One that waits for something outside, such as a model server, goes on waiting.
const readyWait = 30 * time.Second

func awaitReady(ctx context.Context, s *ops.Service) {
	deadline := time.Now().Add(readyWait)
	for problem := s.Ready(ctx); problem != nil && retry.Sleep(ctx, 20*time.Millisecond); problem = s.Ready(ctx) {
		if time.Now().After(deadline) {
			slog.Warn("not ready yet", "service", s.Name, "reason", problem)
			return
		}
	}
}
