package main

import (
	"github.com/spf13/cobra"

	"github.com/gpuyard/gpuyard/cmd/gpuyard/internal/status"
)

func newStatusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show how NATS, the services, the fleet and the database are doing",
		Long:  "Show how NATS, the streams, the services, the fleet and the database are doing. The exit status is 1 if any part is down.",
		Args:  cobra.NoArgs,
	}
	nats := bindNATS(cmd)
	database := bindDatabase(cmd)
	output := bindOutput(cmd)

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		report := status.Check(cmd.Context(), nats.options("status"), database.url)
		if err := output.print(report.Table()); err != nil {
			return err
		}
		if report.Down() {
			return exitError{code: exitFailure}
		}
		return nil
	}
	return cmd
}
