package main

import (
	"strings"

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
	nats := bindNATS(cmd)
	output := bindOutput(cmd)

	var filter tail.Filter
	flags := cmd.Flags()
	types := flags.StringSlice("type", nil, listEventTypes()+" (default: all)")
	flags.StringVar(&filter.Node, "node", "", "only this node's events")
	flags.Var((*units.Time)(&filter.Since), "since",
		"begin with stored events from this time, such as 10m or 2026-01-31 (default: new events only)")
	flags.Var((*units.Time)(&filter.Until), "until", "end at this time, such as now (default: never)")
	flags.IntVarP(&filter.Limit, "limit", "n", 0, "end after this many events")

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		var err error
		if filter.Types, err = tail.ParseTypes(*types); err != nil {
			return usagef("%w", err)
		}
		if err := filter.Check(); err != nil {
			return usagef("%w", err)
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

// listEventTypes names every type of event for the help, as in "a, b or c".
func listEventTypes() string {
	var names []string
	for _, eventType := range events.Types() {
		names = append(names, string(eventType))
	}
	last := len(names) - 1
	return strings.Join(names[:last], ", ") + " or " + names[last]
}
