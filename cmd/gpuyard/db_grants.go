package main

import (
	"io"

	"github.com/spf13/cobra"

	"github.com/gpuyard/gpuyard/migrations"
)

func newGrantsCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "grants",
		Short: "Print the SQL that makes the read-only role",
		Long: `Print the SQL that makes the role gpuyard_reader, which can read the schema gpuyard and nothing else.
Migrations do this themselves where they may. On a managed database, an administrator runs it.`,
		Example: `  gpuyard db grants | psql "$ADMIN_URL"`,
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := io.WriteString(cmd.OutOrStdout(), migrations.ReaderGrants)
			return err
		},
	}
}
