package testkit

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// Generated requires that a generated file has the given content. Under `make generate` it writes the file first.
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

// Recorded compares a public interface with the list in a file, in which each line is one promise to users.
// `make generate` adds new lines to the file. A line that has gone fails the test even then, because programs written
// against a release rely on it.
func Recorded(t testing.TB, path string, lines []string) {
	t.Helper()
	lines = slices.Compact(slices.Sorted(slices.Values(lines)))
	stored, _ := os.ReadFile(path) // Generated reports a missing file.

	var broken []string
	for line := range strings.SplitSeq(string(stored), "\n") {
		if _, kept := slices.BinarySearch(lines, line); !kept && line != "" {
			broken = append(broken, line)
		}
	}
	require.Empty(t, broken, "%s promises these, and they have changed or gone", path)

	Generated(t, path, strings.Join(lines, "\n")+"\n")
}
