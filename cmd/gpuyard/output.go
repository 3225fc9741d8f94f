package main

import (
	"github.com/spf13/cobra"

	"github.com/gpuyard/gpuyard/internal/render"
)

// outputFlags choose between a table, --json and --csv.
type outputFlags struct {
	cmd  *cobra.Command
	json bool
	csv  bool
}

func bindOutput(cmd *cobra.Command) *outputFlags {
	o := &outputFlags{cmd: cmd}
	cmd.Flags().BoolVar(&o.json, "json", false, "print one JSON object a line")
	cmd.Flags().BoolVar(&o.csv, "csv", false, "print CSV")

	// Both may be set only if one was typed, which then beats the other's variable.
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if o.json && o.csv && typed(cmd, "json") == typed(cmd, "csv") {
			return usagef("give --json or --csv, not both")
		}
		return nil
	}
	return o
}

func (o *outputFlags) format() render.Format {
	switch {
	case o.json && !typed(o.cmd, "csv"):
		return render.FormatJSON
	case o.csv:
		return render.FormatCSV
	}
	return render.FormatTable
}

// print writes a table to standard output, in the chosen format.
func (o *outputFlags) print(table render.Table) error {
	return table.Write(o.cmd.OutOrStdout(), o.format())
}
