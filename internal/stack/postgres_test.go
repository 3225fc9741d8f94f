package stack_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/stack"
	"github.com/gpuyard/gpuyard/internal/testkit"
)

func TestPostgresKeepsItsDataThroughAKillAndAnAbandonedServer(t *testing.T) {
	private := filepath.Join(t.TempDir(), "a private folder")
	require.NoError(t, os.Mkdir(private, 0o700))
	config := stack.PostgresConfig{
		Dir:            filepath.Join(private, "postgres"),
		OwnerPassword:  "it's/@secret",
		ReaderPassword: "r",
		Scratch:        true,
	}

	first, err := stack.StartPostgres(t.Context(), config)
	require.NoError(t, err)
	t.Cleanup(first.Stop)
	url := first.URL(stack.Database)
	testkit.Exec(t, url, "CREATE TABLE kept AS SELECT 7 AS n")
	const privileged = "SELECT rolsuper OR rolcreaterole FROM pg_roles WHERE rolname = current_user"
	require.False(t, testkit.Value[bool](t, url, privileged))

	first.Kill()
	require.NoError(t, first.Start(t.Context()))
	require.Equal(t, 7, testkit.Value[int](t, url, "SELECT n FROM kept"))

	// A second start on the folder ends the server that is still there.
	second, err := stack.StartPostgres(t.Context(), config)
	require.NoError(t, err)
	t.Cleanup(second.Stop)
	testkit.Receive(t, first.Exited())
	require.Equal(t, 7, testkit.Value[int](t, second.URL(stack.Database), "SELECT n FROM kept"))
}

func TestAMissingPostgresSaysWhatToInstall(t *testing.T) {
	_, err := stack.FindPostgres(9)
	require.ErrorContains(t, err, "made by PostgreSQL 9")

	t.Setenv("GPUYARD_POSTGRES_BIN", t.TempDir())
	_, err = stack.StartPostgres(t.Context(), stack.PostgresConfig{Dir: t.TempDir()})
	require.ErrorContains(t, err, "apt install postgresql")
}
