package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestImportRefusesAWrongCallBeforeItConnects(t *testing.T) {
	t.Setenv("GPUYARD_ENV_FILE", "none")
	const server = "--prometheus http://server.test "

	for line, want := range map[string]string{
		"":                                    "name a log to import, or a server",
		"gpu.csv " + server:                   "--prometheus does not go with a log",
		"gpu.csv --node n --since 1d":         "--since does not go with a log",
		server + "--node n":                   "--node does not go with --prometheus",
		server + "--prometheus-token hunter2": "set GPUYARD_PROMETHEUS_TOKEN",
		server + "--since soon":               "--since: ",
		server + "--since 1d --until 2d":      "before --until",
		server + "--since 1999-01-01":         "in the year 2000 or later",
		"--prometheus me:hunter2@server.test": "--prometheus is a URL",
	} {
		output, exitCode := call(t, newRootCommand(), strings.Fields("import "+line)...)
		assert.Equal(t, exitUsage, exitCode, line)
		assert.Contains(t, output, want)
		assert.NotContains(t, output, "hunter2")
	}
}
