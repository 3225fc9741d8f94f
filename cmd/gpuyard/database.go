package main

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpuyard/gpuyard/internal/query"
)

// databaseFlags say how to reach PostgreSQL.
type databaseFlags struct {
	url string
}

func bindDatabase(cmd *cobra.Command) *databaseFlags {
	f := &databaseFlags{}
	cmd.Flags().StringVar(&f.url, "database-url", "",
		"PostgreSQL, as postgres://user:password@host/database (default: from the env file)")
	return f
}

// require returns the URL, or says how to get one.
func (f *databaseFlags) require() (string, error) {
	if f.url == "" {
		return "", errors.New("no database is known: start one with `gpuyard up`, or set --database-url")
	}
	return f.url, nil
}

// open connects for reading. A statement may run for the timeout, or without limit if that is 0.
func (f *databaseFlags) open(ctx context.Context, timeout time.Duration) (*query.DB, error) {
	url, err := f.require()
	if err != nil {
		return nil, err
	}
	return query.Open(ctx, url, timeout)
}
