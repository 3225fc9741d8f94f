package main

import (
	"github.com/spf13/cobra"

	"github.com/gpuyard/gpuyard/cmd/gpuyard/internal/doctor"
)

func newDoctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Say what this node can and cannot measure, and what to change",
		Long: `Check the driver, its library, each GPU, the PID namespace, permissions, the kernel log, container runtimes,
NATS, the database and the clock. Give it the producer's flags, and run it as the producer's user.
It changes nothing, and exits with 1 if a check fails.`,
		Args: cobra.NoArgs,
	}
	measuring := bindMeasuring(cmd.Flags())
	nats := bindNATS(cmd)
	database := bindDatabase(cmd)
	output := bindOutput(cmd)

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		producerConfig, err := measuring.config()
		if err != nil {
			return err
		}

		report, err := doctor.Run(cmd.Context(), doctor.Config{
			Producer:    producerConfig,
			NATS:        nats.options("doctor"),
			DatabaseURL: database.url,
		})
		if err != nil {
			return err
		}

		if err := report.Write(cmd.OutOrStdout(), output.format()); err != nil {
			return err
		}
		if report.Failed() {
			return exitError{code: exitFailure}
		}
		return nil
	}
	return cmd
}
