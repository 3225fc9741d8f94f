package main

import (
	"context"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/gpuyard/gpuyard/internal/units"
	"github.com/gpuyard/gpuyard/services/router"
)

func newRouterCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "router",
		Short: "Route OpenAI requests to vLLM and SGLang servers",
		Long: `Serve the OpenAI API in front of model servers, and send each request where its first token will come soonest.
It runs alone. Given --nats-url, it also keeps clear of faulty GPUs and records every decision for SQL and gpuyard explain.`,
		Example: `  gpuyard router --worker http://gpu-1:8000 --worker http://gpu-2:8000
  gpuyard router --worker dns+http://vllm.default.svc:8000 --listen :8081 --token "$TOKEN"`,
		Args: cobra.NoArgs,
	}
	config := router.Config{}.WithDefaults()
	shared, workers := bindService(cmd, natsIfGiven, 9401), bindRouterWorkers(cmd.Flags(), &config)
	bindRouterGateway(cmd.Flags(), &config)
	bindRouterLimits(cmd.Flags(), &config)
	cmd.RunE = func(*cobra.Command, []string) error {
		config.Workers = workers()
		if err := config.Check(); err != nil {
			return usagef("%v", err)
		}
		return shared.serve(func(ctx context.Context, s service) error {
			config.Bus, config.Log, config.Ops = s.Bus, s.Log, s.Ops
			return router.Run(ctx, config)
		})
	}
	return cmd
}

// bindRouterWorkers returns a function that lists the workers that the flags name.
func bindRouterWorkers(flags *pflag.FlagSet, c *router.Config) func() []router.Worker {
	urls := map[string]*[]string{
		"agg":     flags.StringSlice("worker", nil, "a model server's `URL`; repeat it for more. With dns+http://, each address of the name is one"),
		"prefill": flags.StringSlice("prefill-worker", nil, "`URL` of a server that computes prompts and hands their KV cache over"),
		"decode":  flags.StringSlice("decode-worker", nil, "`URL` of a server that takes that KV cache and generates"),
	}
	ranks := flags.Int("dp-ranks", 1, "data-parallel ranks of each worker named by a flag")
	port := flags.Int("kv-events-port", 0, "`port` on which each worker named by a flag publishes KV events (default: learn the caches from requests)")
	flags.StringVar(&c.ConfigFile, "config", "", "YAML `file` of workers, read again when it changes")
	flags.StringVar(&c.WorkerAPIKey, "worker-api-key", "", "API `key` for the workers that have none of their own; prefer the variable")
	flags.IntVar(&c.WorkerMaxRequests, "worker-max-requests", 0, "most requests in flight on each rank of a worker (default: no limit)")
	flags.Var((*units.Span)(&c.HealthInterval), "health-interval", "time between a worker's health checks")
	return func() (workers []router.Worker) {
		for _, pool := range []string{"agg", "prefill", "decode"} {
			for _, url := range *urls[pool] {
				workers = append(workers, router.Worker{URL: url, Pool: pool, Ranks: *ranks, KVEventsPort: *port})
			}
		}
		return workers
	}
}

func bindRouterGateway(flags *pflag.FlagSet, c *router.Config) {
	flags.StringVar(&c.Listen, "listen", c.Listen, "`address` of the OpenAI API")
	flags.StringVar(&c.Token, "token", "", "API `key` that clients must send; prefer the variable")
	flags.BoolVar(&c.AllowUnauthenticated, "allow-unauthenticated", false, "listen beyond loopback with no token")
	flags.StringVar(&c.Policy, "policy", c.Policy, "routing policy: "+strings.Join(router.Policies(), ", ")+"; default is the first")
	flags.StringVar(&c.TenantHeader, "tenant-header", c.TenantHeader, "request `header` that is recorded as the tenant")
	flags.Int64Var(&c.ReplicaID, "replica-id", 0, "`number` recorded as placement_replica_id (default: from the host's name and --listen)")
	flags.StringVar(&c.SpoolDir, "spool-dir", "", "`folder` that keeps records while NATS is away (default: memory)")
}

func bindRouterLimits(flags *pflag.FlagSet, c *router.Config) {
	flags.Var((*units.Size)(&c.MaxBodyBytes), "max-body", "largest request body; a larger one gets 413")
	flags.IntVar(&c.MaxRequests, "max-requests", c.MaxRequests, "most requests handled at once; more get 429")
	flags.IntVar(&c.MaxQueue, "max-queue", c.MaxQueue, "most requests waiting in a pool; more get 429")
	flags.Var((*units.Span)(&c.QueueTimeout), "queue-timeout", "longest wait at the router before a 429")
	flags.Var((*units.Span)(&c.ResponseTimeout), "response-timeout", "longest that a worker may be silent, or a client not read")
	flags.Var((*units.Span)(&c.DrainTimeout), "drain-timeout", "how long open requests may go on after SIGTERM")
	flags.IntVar(&c.IndexBlocks, "index-blocks", c.IndexBlocks, "most blocks in a pool's prefix index")
}
