//go:build linux

// Package producer_test runs the producer's binary against the stand-in NVML library, JetStream and PostgreSQL.
package producer_test

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

// sleeper starts a process that lasts as long as the test, and returns its PID.
func sleeper(t testing.TB, env ...string) int {
	cmd := exec.Command("sleep", "3600")
	cmd.Env = append([]string{}, env...)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	return cmd.Process.Pid
}

func children(t testing.TB, parent int) (pids []int) {
	paths, _ := filepath.Glob("/proc/[0-9]*/status")
	for _, path := range paths {
		if status, _ := os.ReadFile(path); strings.Contains(string(status), fmt.Sprintf("\nPPid:\t%d\n", parent)) {
			pid, err := strconv.Atoi(filepath.Base(filepath.Dir(path)))
			require.NoError(t, err)
			pids = append(pids, pid)
		}
	}
	return pids
}

func get(address, route string) (string, error) {
	response, err := http.Get("http://" + address + route)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return string(body), err
}

func scrape(t testing.TB, address string) string {
	page, err := get(address, "/metrics")
	require.NoError(t, err)
	return page
}
