package main

import (
	"github.com/spf13/cobra"

	"github.com/gpuyard/gpuyard/cmd/gpuyard/internal/service"
)

func newProbeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:         "probe",
		Short:       "Ask a service whether it is ready, for a container's health check",
		Args:        cobra.NoArgs,
		Annotations: map[string]string{noEnvFile: ""},
	}
	address := cmd.Flags().String("metrics-listen", "127.0.0.1:9400", "the service's `address` for /readyz")
	alive := cmd.Flags().Bool("alive", false, "ask only whether it runs (/healthz)")

	cmd.RunE = func(*cobra.Command, []string) error {
		url, err := service.URL(*address)
		if err != nil {
			return usagef("--metrics-listen must be host:port")
		}
		if *alive {
			return service.Probe(url + "/healthz")
		}
		return service.Probe(url + "/readyz")
	}
	return cmd
}
