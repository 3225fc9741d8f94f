package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpuyard/gpuyard/cmd/gpuyard/internal/status"
	"github.com/gpuyard/gpuyard/internal/render"
)

func newStatusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show how NATS, the services, the fleet and the database are doing",
		Long:  "Show how NATS, the streams, the services, the fleet and the database are doing. The exit status is 1 if any part is down.",
		Args:  cobra.NoArgs,
	}
	nats, database, output := bindNATS(cmd), bindDatabase(cmd), bindOutput(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) (failure error) {
		table := render.Table{Columns: []string{"part", "state", "detail"}}
		for _, part := range append(busStatus(cmd.Context(), nats), databaseStatus(cmd.Context(), database)) {
			table.Add(render.Text(part.Name), render.Text(part.State), render.Text(part.Detail))
			if part.State == status.Down {
				failure = exitError{code: 1}
			}
		}
		if err := output.print(table); err != nil {
			return err
		}
		return failure
	}
	return cmd
}

func busStatus(ctx context.Context, nats *natsFlags) []status.Part {
	b, err := nats.connect("status")
	if err != nil {
		return []status.Part{status.Failed("nats", err)}
	}
	defer b.Close()
	return status.OfBus(ctx, b)
}

func databaseStatus(ctx context.Context, database *databaseFlags) status.Part {
	if database.url == "" {
		return status.Part{Name: "database", State: status.Unknown, Detail: "set --database-url to check it"}
	}
	db, err := database.open(ctx, 10*time.Second)
	if err != nil {
		return status.Failed("database", err)
	}
	defer db.Close()
	return status.OfDatabase(ctx, db)
}
