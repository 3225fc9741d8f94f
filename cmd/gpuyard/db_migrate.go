package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/gpuyard/gpuyard/services/recorder"
)

func newMigrateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "migrate",
		Short: "Bring the database's schema up to date",
		Long: "Apply the migrations that the database lacks, as a recorder does when it starts. " +
			"A schema from a newer release is refused.",
		Args: cobra.NoArgs,
	}
	database := bindDatabase(cmd)

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		url, err := database.require()
		if err != nil {
			return err
		}
		from, to, err := recorder.Migrate(cmd.Context(), url)
		if err != nil {
			return err
		}

		if from == to {
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "The schema is up to date, at version %d.\n", to)
		} else {
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "Migrated the schema from version %d to %d.\n", from, to)
		}
		return err
	}
	return cmd
}
