package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/gpuyard/gpuyard/services/recorder"
)

func newPackCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "pack",
		Short: "Pack the samples of every day before today",
		Long: `Pack the samples and trends of every UTC day before today, all imports, and all that an earlier release stored.
A recorder does the same by itself, an hour after a day has ended. This ends once the old form's space is given back,
for which it waits until older queries have ended. It runs beside the recorders, and can be stopped at any point.`,
		Args: cobra.NoArgs,
	}
	database := bindDatabase(cmd)

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		url, err := database.require()
		if err != nil {
			return err
		}

		packed := 0
		done := func(name string) {
			packed++
			fmt.Fprintf(cmd.OutOrStdout(), "Packed the %s.\n", name)
		}
		waiting := func(pids []int) {
			fmt.Fprintf(cmd.ErrOrStderr(), "Waiting for queries or open transactions to end. Their pids in pg_stat_activity: %v\n", pids)
		}

		err = recorder.Pack(cmd.Context(), url, done, waiting)
		if err == nil && packed == 0 {
			fmt.Fprintln(cmd.OutOrStdout(), "Nothing was left to pack.")
		}
		return err
	}
	return cmd
}
