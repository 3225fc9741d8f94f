package main

import (
	_ "time/tzdata" // --timezone works in an image with no zone files

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/units"
	"github.com/gpuyard/gpuyard/services/importer"
)

func newImportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "import {FILE --node NAME | --prometheus URL}",
		Short: "Load history from a log, or from dcgm-exporter's series in Prometheus",
		Long: `Publish a log, or standard input for -: nvidia-smi's table, CSV, dmon or pmon, or amd-smi's CSV.
It ends once the stream has every row. Importing a log again, or after it has grown, adds no duplicate.` +
			prometheusHelp,
		Example: `  gpuyard import gpu.csv --node gpu-1 --timezone Europe/Berlin
  gpuyard import bare.csv --node gpu-2 --columns timestamp,utilization.gpu,memory.used --gpus 4
  gpuyard import --prometheus http://prometheus:9090 --since 30d`,
		Args: cobra.MaximumNArgs(1),
	}
	nats := bindNATS(cmd)
	output := bindOutput(cmd)
	logFlags := pflag.NewFlagSet("log", pflag.ContinueOnError)
	config := bindImport(logFlags)
	cmd.Flags().AddFlagSet(logFlags)
	prometheus := bindPrometheus(cmd)
	dryRun := cmd.Flags().Bool("dry-run", false, "print the rows, and publish nothing")

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := prometheus.checkSource(cmd, args, logFlags); err != nil {
			return err
		}
		if len(args) == 0 {
			return prometheus.run(cmd, nats, output, *dryRun)
		}

		config.Path = args[0]
		config.Notes = cmd.ErrOrStderr()
		config.Connect = func() (*bus.Bus, error) { return nats.connect("import") }
		if err := config.Check(); err != nil {
			return usagef("%w", err)
		}

		if *dryRun {
			return importer.Preview(cmd.Context(), *config, cmd.OutOrStdout(), output.format())
		}
		summary, err := importer.Run(cmd.Context(), *config)
		if err != nil {
			return err
		}
		return output.print(summary.Table())
	}
	return cmd
}

// bindImport adds the flags that describe a log, and returns the config that they fill.
func bindImport(flags *pflag.FlagSet) *importer.Config {
	config := &importer.Config{}
	flags.StringVar(&config.Node, "node", "", "the machine that the log comes from (required for a log)")
	flags.StringSliceVar(&config.Columns, "columns", nil,
		"the columns of a log with no header, as given to nvidia-smi")
	flags.IntVar(&config.GPUs, "gpus", 0, "how many GPUs a log covers that has no index, UUID or PCI address")
	flags.StringVar(&config.TimeZone, "timezone", "",
		"the zone of the log's timestamps, such as UTC, Europe/Berlin or +02:00 (default: this machine's)")
	flags.StringVar(&config.DateOrder, "date-order", "", "dmy or mdy, for dates such as 01/02/2025")
	flags.StringVar(&config.Decimal, "decimal", "", "point or comma, for numbers such as 1.234")
	flags.Var((*units.Span)(&config.Cadence), "cadence", "the time between ticks (default: as the log shows)")
	flags.StringVar(&config.Start, "start", "",
		"the `time` of the first row of a log with no times, or its date if the log has only times of day")
	return config
}
