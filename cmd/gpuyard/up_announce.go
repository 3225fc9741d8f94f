package main

import (
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/gpuyard/gpuyard/internal/access"
	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/envfile"
	"github.com/gpuyard/gpuyard/services/demo"
	"github.com/gpuyard/gpuyard/services/producer"
)

const firstQuery = "SELECT node, device_index, simulated, count(*) AS samples, avg(utilization_percent) AS busy_percent FROM gpuyard.gpu_samples GROUP BY 1, 2, 3 ORDER BY 1, 2"

// announce writes the env file, and prints where everything is and what to try.
func (u *up) announce(metrics string) error {
	natsURL, envPath := u.local.NATSURL(access.Admin), u.local.Path("env")
	env := map[string]string{"GPUYARD_NATS_URL": natsURL, "GPUYARD_DATABASE_URL": u.local.DatabaseURL, "GPUYARD_CONSOLE_URL": u.url("console")}
	if err := envfile.Write(envPath, env); err != nil {
		return err
	}
	database := "as given" // a list of keywords may hold a password anywhere
	if parsed, err := url.Parse(u.local.DatabaseURL); err == nil && parsed.Host != "" {
		database = parsed.Scheme + "://" + parsed.Host + parsed.Path
	}
	text := "\ngpuyard is ready. Ctrl-C stops it.\n" + u.gpuNote() + "\n"
	for _, line := range [][2]string{
		{"console", u.url("console")}, {"router", u.url("router")}, {"metrics", "http://" + metrics + "/metrics"},
		{"nats", bus.Redact(natsURL)}, {"postgres", database}, {"data", u.config.Dir}, {"credentials", envPath},
	} {
		if line[1] != "" {
			text += fmt.Sprintf("  %-12s %s\n", line[0], line[1])
		}
	}
	_, err := fmt.Fprintf(u.cmd.OutOrStdout(), "%s\nTry, in another terminal:\n\n  %s\n\n", text, strings.Join(u.suggestions(envPath), "\n  "))
	return err
}

func (u *up) gpuNote() string {
	switch {
	case u.noGPU != nil && u.demo:
		return "This machine shows no GPU, so the fleet is simulated, and every row from it is marked.\n"
	case u.noGPU != nil:
		return "This machine shows no GPU, so nothing is measured here. `gpuyard doctor` says why.\n" +
			"Import a log, join GPU machines, or start again with --demo for a simulated fleet.\n"
	case u.demo || u.producer.Source == producer.SourceSim:
		return "A simulated fleet is running, and every row from it is marked.\n"
	}
	return ""
}

func (u *up) suggestions(envPath string) (lines []string) {
	if filepath.Clean(u.config.Dir) != envfile.DefaultDir() {
		lines = append(lines, "export GPUYARD_ENV_FILE='"+strings.ReplaceAll(envPath, "'", `'\''`)+"'")
	}
	lines = append(lines, os.Args[0]+` sql "`+firstQuery+`"`, os.Args[0]+" top")
	if u.demo {
		lines = append(lines, os.Args[0]+" report idle --since 1d")
	}
	if u.demo && u.all["demo"].get("router-url") != "" {
		lines = append(lines, fmt.Sprintf(`curl %s/v1/chat/completions -d '{"model": %q, "messages": [{"role": "user", "content": "Hello"}]}'`,
			u.url("router"), demo.Model))
	}
	return lines
}
