package testkit

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

// Generated requires that a file holds what the code gives now. Under `make generate` it writes the file first.
func Generated(t testing.TB, path, content string) {
	t.Helper()
	if os.Getenv("GPUYARD_UPDATE") != "" {
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
		require.NoError(t, os.WriteFile(path, []byte(content), 0o644))
	}
	stored, err := os.ReadFile(path)
	require.NoError(t, err, "run `make generate`")
	require.Equal(t, content, string(stored), "%s is out of date: run `make generate`", path)
}
