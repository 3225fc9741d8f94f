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
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

// sleeper starts a process that lasts as long as the test, and returns its PID.
func sleeper(t testing.TB, env ...string) int {
	cmd := exec.Command("sleep", "3600")
	cmd.Env = append([]string{}, env...) // not nil, which would inherit the test's environment
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	return cmd.Process.Pid
}

// children lists the processes whose parent has this PID.
func children(t testing.TB, parent int) (pids []int) {
	paths, _ := filepath.Glob("/proc/[0-9]*/status")
	for _, path := range paths {
		status, _ := os.ReadFile(path) // the process may have ended
		if strings.Contains(string(status), fmt.Sprintf("\nPPid:\t%d\n", parent)) {
			pid, err := strconv.Atoi(filepath.Base(filepath.Dir(path)))
			require.NoError(t, err)
			pids = append(pids, pid)
		}
	}
	return pids
}

// get returns the body that a producer serves at a route.
func get(address, route string) (string, error) {
	response, err := http.Get("http://" + address + route)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()

	body, err := io.ReadAll(response.Body)
	return string(body), err
}

// scrape returns a producer's page of metrics.
func scrape(t testing.TB, address string) string {
	page, err := get(address, "/metrics")
	require.NoError(t, err)
	return page
}

// setting returns the duration in an environment variable, or the fallback if that is not set.
func setting(t testing.TB, name string, fallback time.Duration) time.Duration {
	if os.Getenv(name) == "" {
		return fallback
	}
	value, err := time.ParseDuration(os.Getenv(name))
	require.NoError(t, err, name)
	return value
}
