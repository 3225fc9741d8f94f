package main

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"
	_ "time/tzdata" // --timezone works in an image with no zone files

	"github.com/spf13/cobra"

	"github.com/gpuyard/gpuyard/internal/render"
	"github.com/gpuyard/gpuyard/internal/smilog"
	"github.com/gpuyard/gpuyard/internal/units"
)

type importFlags struct {
	smilog.Options
	nats                *natsFlags
	output              *outputFlags
	node, zone, decimal string
	dryRun              bool
}

func newImportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "import FILE --node NAME",
		Short: "Publish a log of nvidia-smi as history",
		Long: `Publish a CSV log of nvidia-smi --query-gpu or --query-compute-apps, or standard input for -.
It ends once the stream has every row. Importing a log again, or after it has grown, adds no duplicate.`,
		Example: `  gpuyard import gpu.csv --node gpu-1 --timezone Europe/Berlin
  gpuyard import bare.csv --node gpu-2 --columns timestamp,utilization.gpu,memory.used --gpus 4`,
		Args: cobra.ExactArgs(1),
	}
	f := bindImport(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := f.resolve(); err != nil {
			return usagef("%w", err)
		}
		file, err := smilog.Open(args[0])
		if err != nil {
			return err
		}
		defer file.Close()
		notes := &importNotes{out: cmd.ErrOrStderr(), file: file, shown: time.Now()}
		if f.dryRun {
			return f.preview(cmd, file, notes)
		}
		return f.publish(cmd, file, notes)
	}
	return cmd
}

func bindImport(cmd *cobra.Command) *importFlags {
	f := &importFlags{nats: bindNATS(cmd), output: bindOutput(cmd)}
	cmd.Flags().StringVar(&f.node, "node", "", "the machine that the log comes from (required)")
	cmd.Flags().StringSliceVar(&f.Columns, "columns", nil, "the columns of a log with no header, as given to nvidia-smi")
	cmd.Flags().IntVar(&f.GPUs, "gpus", 0, "how many GPUs a log covers that has no index, UUID or PCI address")
	cmd.Flags().StringVar(&f.zone, "timezone", "", "the zone of the log's timestamps, such as UTC, Europe/Berlin or +02:00 (default: this machine's)")
	cmd.Flags().StringVar((*string)(&f.DateOrder), "date-order", "", "dmy or mdy, for dates such as 01/02/2025")
	cmd.Flags().StringVar(&f.decimal, "decimal", "", "point or comma, for numbers such as 1.234")
	cmd.Flags().Var((*units.Span)(&f.Interval), "cadence", "the time between ticks (default: as the log shows)")
	cmd.Flags().BoolVar(&f.dryRun, "dry-run", false, "print the rows, and publish nothing")
	return f
}

func (f *importFlags) resolve() (err error) {
	f.Decimal = map[string]byte{"point": '.', ".": '.', "comma": ',', ",": ','}[f.decimal]
	switch {
	case f.node == "":
		return errors.New("--node is missing: name the machine that the log comes from")
	case len(f.node) > 253 || strings.Contains(f.node, "/") || render.Safe(f.node) != f.node:
		return errors.New("--node must have at most 253 bytes, and no slash or control character")
	case f.decimal != "" && f.Decimal == 0:
		return errors.New("--decimal is point or comma")
	case f.DateOrder != "" && f.DateOrder != smilog.DayFirst && f.DateOrder != smilog.MonthFirst:
		return errors.New("--date-order is dmy or mdy")
	case f.GPUs < 0 || f.GPUs > smilog.MaxGPUs:
		return fmt.Errorf("--gpus is 1 to %d", smilog.MaxGPUs)
	case f.zone != "":
		f.Zone, err = smilog.ParseZone(f.zone)
	}
	return err
}

func (f *importFlags) preview(cmd *cobra.Command, file *smilog.File, notes *importNotes) error {
	writer := render.NewWriter(cmd.OutOrStdout(), f.output.format(), smilog.PreviewColumns())
	summary, err := smilog.Read(file, f.Options, func(row *smilog.Row) error {
		return cmp.Or(cmd.Context().Err(), writer.Row(row.Preview(f.node)...))
	}, notes.skip)
	if err == nil || summary.Rows > 0 {
		err = cmp.Or(err, writer.Flush())
	}
	notes.finish(summary, f.Zone)
	return err
}

func (f *importFlags) publish(cmd *cobra.Command, file *smilog.File, notes *importNotes) error {
	b, err := f.nats.connect("import")
	if err != nil {
		return err
	}
	defer b.Close()
	importer := smilog.Importer{Options: f.Options, Bus: b, Node: f.node, OnSkip: notes.skip, OnProgress: notes.progress}
	summary, err := importer.Import(cmd.Context(), file)
	notes.finish(summary, f.Zone)
	if err != nil && summary.Rows > 0 {
		return fmt.Errorf("%w; %d rows were published, and importing the log again will not double them", err, summary.Rows)
	} else if err != nil {
		return err
	}
	return f.output.print(importSummary(f.node, summary, f.Zone))
}
