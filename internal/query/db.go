// Package query holds every SQL read. It uses only the public views and functions, on connections that cannot write.
package query

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// DB is a pool of read-only connections. It is safe for concurrent use.
type DB struct{ pool *pgxpool.Pool }

// takeReaderRole drops to the read-only role, where it exists, is open to us and has been given the views.
const takeReaderRole = `SELECT set_config('role', r.rolname, false) FROM pg_roles r, pg_namespace n
	WHERE r.rolname = 'gpuyard_reader' AND n.nspname = 'gpuyard' AND pg_has_role(r.oid, 'USAGE') AND has_schema_privilege(r.oid, n.oid, 'USAGE')`

// Open checks the URL, and connects at the first query. Each statement may run for the timeout, or without limit if that is 0.
func Open(ctx context.Context, url string, timeout time.Duration) (*DB, error) {
	config, err := pgxpool.ParseConfig(url)
	if err != nil { // its text may hold the password
		return nil, errors.New("the database URL is malformed, or names a file that cannot be read: write postgres://user:password@host:5432/database, with special characters as %XX")
	}
	if config.ConnConfig.ConnectTimeout == 0 {
		config.ConnConfig.ConnectTimeout = 10 * time.Second
	}
	config.MaxConns = max(config.MaxConns, 8)
	config.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, "SET default_transaction_read_only = on; SET jit = off; SET search_path = gpuyard, public; SET statement_timeout = "+
			strconv.FormatInt(timeout.Milliseconds(), 10))
		if err == nil {
			_, _ = conn.Exec(ctx, takeReaderRole) // without it, the connection is read-only all the same
		}
		return err
	}
	pool, err := pgxpool.NewWithConfig(ctx, config)
	if err != nil {
		return nil, err
	}
	return &DB{pool}, nil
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
	case "42P01", "3F000":
		return fmt.Errorf("%w; `gpuyard sql` with no query lists the views, and `gpuyard db migrate` creates them", err)
	case "25006", "42501":
		return fmt.Errorf("%w; this connection only reads the views in the schema gpuyard", err)
	}
	if failure.Hint != "" {
		return fmt.Errorf("%w; %s", err, failure.Hint)
	}
	return err
}
