package main

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/gpuyard/gpuyard/internal/render"
)

// release is set by the linker in packages: -X main.release=1.2.3.
var release string

// version is the package's release, else the version that `go install` fetched, else "devel".
func version() string {
	if release != "" {
		return release
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "(devel)" {
		return cmp.Or(info.Main.Version, "devel")
	}
	return "devel"
}

func newVersionCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:         "version",
		Short:       "Print the version",
		Args:        cobra.NoArgs,
		Annotations: map[string]string{noEnvFile: ""},
	}
	output := bindOutput(cmd)

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		platform := runtime.GOOS + "/" + runtime.GOARCH
		if output.format() == render.FormatTable {
			_, err := fmt.Fprintln(cmd.OutOrStdout(), "gpuyard", version(), runtime.Version(), platform)
			return err
		}

		table := render.Table{Columns: []string{"version", "go", "platform"}}
		table.Add(render.Text(version()), render.Text(runtime.Version()), render.Text(platform))
		return output.print(table)
	}
	return cmd
}
