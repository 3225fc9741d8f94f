package main

import (
	"context"
	"net"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpuyard/gpuyard/internal/retry"
	"github.com/gpuyard/gpuyard/internal/units"
	"github.com/gpuyard/gpuyard/services/demo"
	"github.com/gpuyard/gpuyard/services/recorder"
)

func newDemoCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Simulate a fleet, its model servers and its users, for services that run elsewhere",
		Long: `Simulate sixteen GPUs with a past, four model servers, traffic and jobs. Every event from them is marked.
This is what up --demo and compose's demo profile run. Given a database, it also sets prices for the simulated models.`,
		Args: cobra.NoArgs,
	}
	config := demo.Config{History: 24 * time.Hour}
	shared, database, flags := bindService(cmd, natsRequired, 9407), bindDatabase(cmd), cmd.Flags()
	flags.Var((*units.Span)(&config.History), "history", "how much of the past to publish, up to 30d")
	flags.StringSliceVar(&config.EngineListen, "engine-listen", nil, "`address` of each of the four model servers, or of the first, with the others on the next ports (default: none run)")
	flags.StringVar(&config.RouterURL, "router-url", "", "`URL` of a router to send traffic to")
	flags.StringVar(&config.RouterToken, "router-token", "", "that router's `key`")
	cmd.RunE = func(*cobra.Command, []string) (err error) {
		if config.History > 30*24*time.Hour {
			return usagef("--history is over the limit of 30d")
		}
		if config.EngineListen, err = engineAddresses(config.EngineListen); err != nil {
			return err
		}
		return shared.serve(func(ctx context.Context, s service) error {
			if database.url != "" {
				setDemoPrices(ctx, s, database.url)
			}
			config.Bus, config.Log, config.Ops = s.Bus, s.Log, s.Ops
			return demo.Run(ctx, config)
		})
	}
	return cmd
}

func engineAddresses(given []string) ([]string, error) {
	if len(given) != 1 {
		return given, nil
	}
	host, portText, _ := net.SplitHostPort(given[0]) // a malformed one has no port
	port, err := strconv.Atoi(portText)
	if err != nil || port <= 0 {
		return nil, usagef("--engine-listen %q is not host:port, such as 127.0.0.1:8101", given[0])
	}
	for i := 1; i < demo.Engines; i++ {
		given = append(given, net.JoinHostPort(host, strconv.Itoa(port+i)))
	}
	return given, nil
}

func setDemoPrices(ctx context.Context, s service, databaseURL string) {
	for model, price := range demo.Prices() {
		_ = retry.Until(ctx, func() error { return recorder.SetPrice(ctx, databaseURL, model, &price) },
			func(err error) { s.Log.Warn("waiting for the database", "error", err) })
	}
}
