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

// sharedPostgres is started by the first test that needs it. The lock of shared guards it.
var sharedPostgres *stack.Postgres

// Postgres starts a server of the test's own, for a test that stops or kills it.
func Postgres(t testing.TB) *stack.Postgres {
	server := startPostgres(t, t.TempDir())
	t.Cleanup(server.Stop)
	return server
}

// startPostgres starts a server with its data under dir, or skips the test if PostgreSQL is not installed.
func startPostgres(t testing.TB, dir string) *stack.Postgres {
	_, err := stack.FindPostgres(0)
	Need(t, "PostgreSQL", err)

	server, err := stack.StartPostgres(context.Background(), stack.PostgresConfig{
		Dir:            filepath.Join(dir, "postgres"),
		Port:           freePort(t),
		OwnerPassword:  rand.Text(),
		ReaderPassword: rand.Text(),
		Scratch:        true,
	})
	require.NoError(t, err)
	return server
}

// SharedPostgres returns the server on which Database creates databases. A package's tests share it, and Main stops it.
func SharedPostgres(t testing.TB) *stack.Postgres {
	shared.Lock()
	defer shared.Unlock()

	if sharedPostgres == nil {
		sharedPostgres = startPostgres(t, sharedDir(t))
		shared.cleanups = append(shared.cleanups, sharedPostgres.Stop)
	}
	return sharedPostgres
}

// Database creates an empty database. The URL that it returns signs in as the owner, who is not a superuser and cannot
// create roles.
func Database(t testing.TB) string {
	server := SharedPostgres(t)
	name := "test_" + strings.ToLower(rand.Text())
	Exec(t, server.SuperuserURL(), "CREATE DATABASE "+name+" OWNER "+stack.OwnerRole)
	return server.URL(name)
}

// Exec runs SQL statements on a connection of their own, and requires that they succeed.
func Exec(t testing.TB, url, sql string, args ...any) {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), url)
	require.NoError(t, err)
	defer conn.Close(t.Context())

	_, err = conn.Exec(t.Context(), sql, args...)
	require.NoError(t, err)
}

// Value runs a query of one column, and returns the value in its first row.
func Value[T any](t testing.TB, url, sql string, args ...any) T {
	t.Helper()
	value, err := queryValue[T](t.Context(), url, sql, args)
	require.NoError(t, err, sql)
	return value
}

// AwaitValue waits until a query gives the wanted value. It retries after errors too, so the database may be down.
func AwaitValue[T comparable](t testing.TB, want T, url, sql string, args ...any) {
	t.Helper()
	Await(t, func() error {
		got, err := queryValue[T](t.Context(), url, sql, args)
		if err != nil {
			return fmt.Errorf("%s: %w", sql, err)
		}
		if got != want {
			return fmt.Errorf("%s gives %v, not %v", sql, got, want)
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

// DurablePostgres starts a server with the default settings, fsync included, for a benchmark.
func DurablePostgres(b testing.TB) *stack.Postgres {
	server, err := stack.StartPostgres(b.Context(), stack.PostgresConfig{
		Dir:            filepath.Join(b.TempDir(), "postgres"),
		OwnerPassword:  rand.Text(),
		ReaderPassword: rand.Text(),
	})
	require.NoError(b, err)
	b.Cleanup(server.Stop)
	return server
}
