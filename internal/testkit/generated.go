package testkit

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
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

// Recorded compares an interface, a promise to a line, with the list in a file. `make generate` adds new lines to the
// file, but a line that has gone fails even then: programs written against a release rely on it.
func Recorded(t testing.TB, path string, lines []string) {
	t.Helper()
	lines = slices.Compact(slices.Sorted(slices.Values(lines)))
	stored, _ := os.ReadFile(path) // Generated reports a missing file
	broken := slices.DeleteFunc(strings.Split(string(stored), "\n"), func(line string) bool {
		_, kept := slices.BinarySearch(lines, line)
		return kept || line == ""
	})
	require.Empty(t, broken, "%s promises these, and they have changed or gone", path)
	Generated(t, path, strings.Join(lines, "\n")+"\n")
}
