// Package query holds every SQL read.
//
// It uses only the public views and functions, on connections that cannot write.
package query

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// DB is a pool of read-only connections. It is safe for concurrent use.
type DB struct{ pool *pgxpool.Pool }

// takeReaderRole switches to the read-only role, if it exists, this user may take it, and it has been given the views.
const takeReaderRole = `
	SELECT set_config('role', r.rolname, false)
	FROM pg_roles r, pg_namespace n
	WHERE r.rolname = 'gpuyard_reader'
	  AND n.nspname = 'gpuyard'
	  AND pg_has_role(r.oid, 'USAGE')
	  AND has_schema_privilege(r.oid, n.oid, 'USAGE')`

// sessionSettings takes the statement timeout in milliseconds.
const sessionSettings = `SET default_transaction_read_only = on;
	SET jit = off;
	SET search_path = gpuyard, public;
	SET statement_timeout = %d`

const (
	connectTimeout = 10 * time.Second // unless the URL sets its own
	minPoolSize    = 8
)

// Open checks the URL, and connects at the first query. Each statement may run for the timeout, or
// without limit if that is 0.
func Open(ctx context.Context, url string, timeout time.Duration) (*DB, error) {
	config, err := pgxpool.ParseConfig(url)
	if err != nil {
		// The parser's own error can quote a password.
		return nil, errors.New("the database URL is malformed, or names a file that cannot be read: " +
			"write postgres://user:password@host:5432/database, with special characters as %XX")
	}

	if config.ConnConfig.ConnectTimeout == 0 {
		config.ConnConfig.ConnectTimeout = connectTimeout
	}
	config.MaxConns = max(config.MaxConns, minPoolSize)
	config.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
		if _, err := conn.Exec(ctx, fmt.Sprintf(sessionSettings, timeout.Milliseconds())); err != nil {
			return err
		}
		_, _ = conn.Exec(ctx, takeReaderRole) // without it, the connection is read-only all the same
		return nil
	}

	pool, err := pgxpool.NewWithConfig(ctx, config)
	if err != nil {
		return nil, err
	}
	return &DB{pool: pool}, nil
}

// Close ends the connections.
func (db *DB) Close() { db.pool.Close() }

// Ready fails unless the views can be read. It is a readiness check.
func (db *DB) Ready(ctx context.Context) error {
	_, err := db.pool.Exec(ctx, "SELECT FROM gpuyard.gpus LIMIT 0")
	return advise(err)
}

// collect runs a query, and fills a struct from each row by column name.
func collect[Row any](ctx context.Context, db *DB, sql string, args ...any) ([]Row, error) {
	rows, _ := db.pool.Query(ctx, sql, args...) // CollectRows returns the error
	collected, err := pgx.CollectRows(rows, pgx.RowToStructByName[Row])
	return collected, advise(err)
}

// The SQLSTATE codes that have a usual cause.
const (
	readOnlyTransaction   = "25006"
	undefinedSchema       = "3F000"
	insufficientPrivilege = "42501"
	undefinedTable        = "42P01"
)

// advise adds the next step to the errors that have a usual cause.
func advise(err error) error {
	if _, unreachable := errors.AsType[*pgconn.ConnectError](err); unreachable {
		return fmt.Errorf("%w; start PostgreSQL with `gpuyard up`, or check --database-url", err)
	}
	failure, ok := errors.AsType[*pgconn.PgError](err)
	if !ok {
		return err
	}

	switch failure.Code {
	case undefinedTable, undefinedSchema:
		return fmt.Errorf("%w; `gpuyard sql` with no query lists the views, and `gpuyard db migrate` creates them", err)
	case readOnlyTransaction, insufficientPrivilege:
		return fmt.Errorf("%w; this connection only reads the views in the schema gpuyard", err)
	}
	if failure.Hint != "" {
		return fmt.Errorf("%w; %s", err, failure.Hint)
	}
	return err
}
