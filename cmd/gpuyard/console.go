package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/gpuyard/gpuyard/services/console"
)

func newConsoleCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "console",
		Short: "Serve the web console",
		Long: `Serve web pages on the fleet, its owners, routing, grants, moves and reports. They change nothing.
With --token, a browser signs in with a form, and a script sends the header Authorization: Bearer TOKEN.`,
		Example: `  gpuyard console
  GPUYARD_TOKEN=$(cat token) gpuyard console --listen :8080 --allowed-host gpus.example.org`,
		Args: cobra.NoArgs,
	}
	var config console.Config
	shared, database := bindService(cmd, natsRequired, 9406), bindDatabase(cmd)
	cmd.Flags().StringVar(&config.Listen, "listen", console.DefaultListen, "`address` of the pages")
	cmd.Flags().StringVar(&config.Token, "token", "", "`secret` that visitors must know; prefer the variable")
	cmd.Flags().BoolVar(&config.AllowUnauthenticated, "allow-unauthenticated", false, "listen beyond loopback with no token")
	cmd.Flags().StringSliceVar(&config.AllowedHosts, "allowed-host", nil, "a `name` that the console answers to, besides localhost and IP addresses; *.example.org covers subdomains, and * any")
	cmd.RunE = func(*cobra.Command, []string) (err error) {
		if err := config.Check(); err != nil {
			return usagef("%v", err)
		}
		if config.DatabaseURL, err = database.require(); err != nil {
			return err
		}
		return shared.serve(func(ctx context.Context, s service) error {
			config.Bus, config.Log, config.Ops = s.Bus, s.Log, s.Ops
			return console.Run(ctx, config)
		})
	}
	return cmd
}
