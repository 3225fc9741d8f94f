package testkit

import (
	"context"
	"crypto/rand"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/stack"
)

var sharedPostgres *stack.Postgres

// Postgres starts a server of the test's own, for a test that stops or kills it.
func Postgres(t testing.TB) *stack.Postgres {
	p := startPostgres(t, t.TempDir())
	t.Cleanup(p.Stop)
	return p
}

func startPostgres(t testing.TB, dir string) *stack.Postgres {
	_, err := stack.FindPostgres(0)
	Need(t, "PostgreSQL", err)
	p, err := stack.StartPostgres(context.Background(), stack.PostgresConfig{
		Dir: filepath.Join(dir, "postgres"), Port: freePort(t), OwnerPassword: rand.Text(), ReaderPassword: rand.Text(), Scratch: true,
	})
	require.NoError(t, err)
	return p
}

// SharedPostgres is the server that holds the databases of Database.
func SharedPostgres(t testing.TB) *stack.Postgres {
	shared.Lock()
	defer shared.Unlock()
	if sharedPostgres == nil {
		sharedPostgres = startPostgres(t, sharedDir(t))
		shared.cleanups = append(shared.cleanups, sharedPostgres.Stop)
	}
	return sharedPostgres
}

// Database returns the URL of a new, empty database, as an owner with no superuser or CREATEROLE.
func Database(t testing.TB) string {
	server, name := SharedPostgres(t), "test_"+strings.ToLower(rand.Text())
	Exec(t, server.SuperuserURL(), "CREATE DATABASE "+name+" OWNER "+stack.OwnerRole)
	return server.URL(name)
}

// Exec runs statements.
func Exec(t testing.TB, url, sql string, args ...any) {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), url)
	require.NoError(t, err)
	defer conn.Close(t.Context())
	_, err = conn.Exec(t.Context(), sql, args...)
	require.NoError(t, err)
}

// Value returns the one value of a query.
func Value[T any](t testing.TB, url, sql string, args ...any) T {
	t.Helper()
	value, err := queryValue[T](t.Context(), url, sql, args)
	require.NoError(t, err, sql)
	return value
}

// AwaitValue waits until a query gives the wanted value.
func AwaitValue[T comparable](t testing.TB, want T, url, sql string, args ...any) {
	t.Helper()
	Await(t, func() error {
		got, err := queryValue[T](t.Context(), url, sql, args)
		if err != nil || got != want {
			return fmt.Errorf("%s gives %v, not %v (error: %w)", sql, got, want, err)
		}
		return nil
	})
}

func queryValue[T any](ctx context.Context, url, sql string, args []any) (value T, err error) {
	conn, err := pgx.Connect(ctx, url)
	if err != nil {
		return value, err
	}
	defer conn.Close(ctx)
	err = conn.QueryRow(ctx, sql, args...).Scan(&value)
	return value, err
}
