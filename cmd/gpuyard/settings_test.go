package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/require"
)

func call(t *testing.T, root *cobra.Command, args ...string) (output string, exitCode int) {
	var out strings.Builder
	root.SetOut(&out)
	root.SetErr(&out)
	root.SetArgs(args)
	exitCode = execute(t.Context(), root)
	return out.String(), exitCode
}

func TestAFlagBeatsItsVariableWhichBeatsTheEnvFile(t *testing.T) {
	colour := func(args ...string) string {
		root, show := newRootCommand(), &cobra.Command{Use: "show"}
		value := show.Flags().String("paint-colour", "default", "")
		show.RunE = func(cmd *cobra.Command, _ []string) error { cmd.Print(*value); return nil }
		root.AddCommand(show)
		output, exitCode := call(t, root, append([]string{"show"}, args...)...)
		require.Zero(t, exitCode, output)
		return output
	}
	data := t.TempDir()
	t.Setenv("XDG_DATA_HOME", data)
	t.Setenv("GPUYARD_ENV_FILE", "")
	require.Equal(t, "default", colour())
	require.NoError(t, os.Mkdir(filepath.Join(data, "gpuyard"), 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(data, "gpuyard", "env"), []byte("GPUYARD_PAINT_COLOUR=file\n"), 0o600))
	require.Equal(t, "file", colour())
	t.Setenv("GPUYARD_PAINT_COLOUR", "variable")
	require.Equal(t, "variable", colour())
	require.Equal(t, "flag", colour("--paint-colour", "flag"))
}

func TestAWrongCallExitsWith2AndAFailureWith1(t *testing.T) {
	t.Setenv("GPUYARD_ENV_FILE", "none")
	t.Setenv("GPUYARD_DATABASE_URL", "")
	for line, want := range map[string]int{
		"version": 0, "nonsense": 2, "db": 2, "db nonsense": 2, "version --json --csv": 2, "tail --type weather": 2, "tail --since soon": 2,
		"sql a b": 2, "up --interval 0": 2, "up --window 0": 2, "sql": 1, "sql --database-url postgres://u:hunter2@:x": 1,
	} {
		if strings.HasPrefix(line, "up") {
			line += " --source sim --dir " + t.TempDir()
		}
		output, exitCode := call(t, newRootCommand(), strings.Fields(line)...)
		require.Equal(t, want, exitCode, "%s: %s", line, output)
		require.NotContains(t, output, "hunter2")
	}
	t.Setenv("GPUYARD_LIMIT", "many")
	output, exitCode := call(t, newRootCommand(), "tail")
	require.Equal(t, 2, exitCode)
	require.Contains(t, output, "GPUYARD_LIMIT")
}
