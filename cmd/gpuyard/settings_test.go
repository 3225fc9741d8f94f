package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/require"
)

// call runs a command line in this process, and returns its standard output and error together.
func call(t *testing.T, root *cobra.Command, args ...string) (output string, exitCode int) {
	var out strings.Builder
	root.SetOut(&out)
	root.SetErr(&out)
	root.SetArgs(args)
	exitCode = execute(t.Context(), root)
	return out.String(), exitCode
}

// writeFile writes a file and its folders, and returns its path.
func writeFile(t *testing.T, path, content string) string {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// paintColour returns the value that a made-up command sees for its flag --paint-colour.
func paintColour(t *testing.T, args ...string) string {
	show := &cobra.Command{Use: "show"}
	value := show.Flags().String("paint-colour", "default", "")
	show.RunE = func(cmd *cobra.Command, _ []string) error {
		cmd.Print(*value)
		return nil
	}

	root := newRootCommand()
	root.AddCommand(show)
	output, exitCode := call(t, root, append([]string{"show"}, args...)...)
	require.Zero(t, exitCode, output)
	return output
}

func TestAFlagBeatsItsVariableWhichBeatsTheEnvFile(t *testing.T) {
	data := t.TempDir()
	t.Setenv("XDG_DATA_HOME", data)
	t.Setenv("GPUYARD_ENV_FILE", "")
	require.Equal(t, "default", paintColour(t))

	writeFile(t, filepath.Join(data, "gpuyard", "env"), "GPUYARD_PAINT_COLOUR=file\n")
	require.Equal(t, "file", paintColour(t))

	t.Setenv("GPUYARD_PAINT_COLOUR", "variable")
	require.Equal(t, "variable", paintColour(t))
	require.Equal(t, "flag", paintColour(t, "--paint-colour", "flag"))
}

func TestAWrongCallExitsWith2AndAFailureWith1(t *testing.T) {
	t.Setenv("GPUYARD_ENV_FILE", "none")
	t.Setenv("GPUYARD_DATABASE_URL", "")
	exitCodes := map[string]int{
		"version": 0,

		"sql": 1,
		"sql --database-url postgres://u:hunter2@:x": 1,

		"nonsense":             2,
		"db":                   2,
		"db nonsense":          2,
		"version --json --csv": 2,
		"tail --type weather":  2,
		"tail --since soon":    2,
		"sql a b":              2,
		"up --interval 0":      2,
		"up --window 0":        2,
	}

	for line, want := range exitCodes {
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
