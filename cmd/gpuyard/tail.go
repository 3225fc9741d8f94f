package main

import (
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpuyard/gpuyard/cmd/gpuyard/internal/tail"
	"github.com/gpuyard/gpuyard/internal/units"
	"github.com/gpuyard/gpuyard/libs/events"
)

func newTailCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "tail",
		Short: "Print events from the streams as they come",
		Long:  "Print a line for each event. With --json it is the whole event. It needs no database, and leaves nothing on the server.",
		Example: `  gpuyard tail --type fault,grant --node gpu-7
  gpuyard tail --type measurement --since 1h --until now --json`,
		Args: cobra.NoArgs,
	}
	nats, output := bindNATS(cmd), bindOutput(cmd)
	var filter tail.Filter
	types := cmd.Flags().StringSlice("type", nil, "measurement, fault, trend, routing, grant or migration (default: all)")
	cmd.Flags().StringVar(&filter.Node, "node", "", "only this node's events")
	cmd.Flags().Var((*units.Time)(&filter.Since), "since", "begin with stored events from this time, such as 10m or 2026-01-31 (default: new events only)")
	cmd.Flags().Var((*units.Time)(&filter.Until), "until", "end at this time, such as now (default: never)")
	cmd.Flags().IntVarP(&filter.Limit, "limit", "n", 0, "end after this many events")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if filter.Types, err = eventTypes(*types); err != nil {
			return err
		}
		if filter.Limit < 0 {
			return usagef("--limit is negative")
		}
		if filter.Since.IsZero() && !filter.Until.IsZero() && filter.Until.Before(time.Now()) {
			filter.Since = time.Unix(0, 0)
		}
		if !filter.Until.IsZero() && filter.Until.Before(filter.Since) {
			return usagef("--until is before --since")
		}
		b, err := nats.connect("tail")
		if err != nil {
			return err
		}
		defer b.Close()
		return tail.Print(cmd.Context(), b, filter, cmd.OutOrStdout(), output.format())
	}
	return cmd
}

func eventTypes(names []string) (types []events.Type, err error) {
	for _, name := range names {
		t := events.Type(strings.TrimSuffix(strings.ToLower(strings.TrimSpace(name)), "s"))
		if !slices.Contains(events.Types(), t) {
			return nil, usagef("--type %q is none of %v", name, events.Types())
		}
		if !slices.Contains(types, t) {
			types = append(types, t)
		}
	}
	if len(types) == 0 {
		return events.Types(), nil
	}
	return types, nil
}
