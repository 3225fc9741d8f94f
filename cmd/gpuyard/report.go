package main

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpuyard/gpuyard/cmd/gpuyard/internal/view"
	"github.com/gpuyard/gpuyard/internal/fleet"
	"github.com/gpuyard/gpuyard/internal/query"
	"github.com/gpuyard/gpuyard/internal/units"
)

func newReportCommand() *cobra.Command {
	var reports []*cobra.Command
	for _, r := range query.Reports() {
		reports = append(reports, newOneReportCommand(r))
	}
	cmd := newGroup("report", "Answer a question about a range of time", reports...)
	cmd.Example = "  gpuyard report usage --since 7d --by user\n  gpuyard report idle --since 2026-01-01 --until 2026-02-01 --csv"
	return cmd
}

// reportFlags hold a report's options, with its range as typed.
type reportFlags struct {
	query.ReportOptions
	since, until string
	timeout      units.Span
}

func newOneReportCommand(r query.Report) *cobra.Command {
	cmd := &cobra.Command{Use: r.Name, Short: r.Summary, Args: cobra.NoArgs}
	database, output, flags := bindDatabase(cmd), bindOutput(cmd), bindReport(cmd, r)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := flags.resolve(r); err != nil {
			return usagef("%w", err)
		}
		db, err := database.open(cmd.Context(), time.Duration(flags.timeout))
		if err != nil {
			return err
		}
		defer db.Close()
		table, err := db.Report(cmd.Context(), r.Name, flags.ReportOptions)
		if err != nil {
			return err
		}

		err = output.print(table)
		view.WriteReportNotes(cmd.ErrOrStderr(), r, table, flags.Limit)
		return err
	}
	return cmd
}

func bindReport(cmd *cobra.Command, r query.Report) *reportFlags {
	f := &reportFlags{timeout: units.Span(10 * time.Minute), ReportOptions: query.ReportOptions{IdleBelowPercent: fleet.IdleBelowPercent, IdleFor: 30 * time.Minute}}
	cmd.Flags().StringVar(&f.since, "since", "7d", "the range's start: a span before now, or a local date and `time`")
	cmd.Flags().StringVar(&f.until, "until", "now", "the `time` at which the range ends, which is left out")
	cmd.Flags().IntVar(&f.Limit, "limit", query.MaxReportRows, "the most rows to print")
	cmd.Flags().Var(&f.timeout, "timeout", "how long the report may take, or 0 for no limit")
	if len(r.By) > 0 {
		cmd.Flags().StringVar(&f.By, "by", r.By[0], "group by "+strings.Join(r.By, ", "))
	}
	if r.Name == "idle" {
		cmd.Flags().Float64Var(&f.IdleBelowPercent, "below", f.IdleBelowPercent, "the `percent` of a GPU under which an owner is idle")
		cmd.Flags().Var((*units.Span)(&f.IdleFor), "for", "the shortest spell that counts")
	}
	return f
}

func (f *reportFlags) resolve(r query.Report) (err error) {
	now := time.Now()
	if f.Since, err = units.ParseTime(f.since, now); err != nil {
		return fmt.Errorf("--since: %w", err)
	}
	if f.Until, err = units.ParseTime(f.until, now); err != nil {
		return fmt.Errorf("--until: %w", err)
	}
	if f.IdleBelowPercent == 0 || f.IdleFor == 0 || f.Limit == 0 {
		return errors.New("--limit, --below and --for must be over 0")
	}
	return r.Check(f.ReportOptions)
}
