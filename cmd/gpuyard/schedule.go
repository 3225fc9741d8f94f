package main

import (
	"encoding/json"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/gpuyard/gpuyard/cmd/gpuyard/internal/schedulefile"
)

func newScheduleCommand() *cobra.Command {
	return newGroup("schedule", "Work out the memory that a job of several stages needs",
		newComposeCommand(),
		newVerifyCommand(),
	)
}

func newComposeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "compose FILE",
		Short: "Work out each stage and the peak, and print them as JSON",
		Long:  "FILE is JSON or YAML, or - for standard input. Sizes are bytes, or text such as 20GiB.",
		Args:  cobra.ExactArgs(1),
	}
	table := cmd.Flags().Bool("table", false, "draw each stage as a bar, and mark the peak")
	reorder := cmd.Flags().Bool("reorder", false,
		"put the producers, which must be independent, in the order with the least peak")
	oneLine := cmd.Flags().Bool("json", false, "print the JSON on one line")

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		projection, err := schedulefile.Compose(args[0], *reorder)
		if err != nil {
			return err
		}
		if *table {
			return schedulefile.Chart(cmd.OutOrStdout(), projection)
		}

		out := json.NewEncoder(cmd.OutOrStdout())
		out.SetEscapeHTML(false)
		if !*oneLine {
			out.SetIndent("", "  ")
		}
		return out.Encode(projection.Record())
	}
	return cmd
}

func newVerifyCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "verify FILE",
		Short: "Check a composed schedule, and exit 1 if its content has changed",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			projection, err := schedulefile.Verify(args[0])
			if err != nil {
				return err
			}
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "ok: peak %d bytes, %s\n",
				projection.PeakBytes(), projection.Fingerprint())
			return err
		},
	}
}
