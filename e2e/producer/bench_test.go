//go:build linux

package producer_test

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/testkit"
	"github.com/gpuyard/gpuyard/internal/testkit/fakenvml"
)

// BenchmarkFootprint runs the real binary on 8 GPUs with 200 processes, each its own workload, at 1 s, publishing
// through its spool. After 30 s of warming it compares the two halves of 70 s, or of FOOTPRINT_FOR.
// FOOTPRINT_INTERVAL shortens the interval, to look for growth over many ticks; FOOTPRINT_SCRAPE adds a scrape at that period.
func BenchmarkFootprint(b *testing.B) {
	gpus := make([]fakenvml.GPU, 8)
	for i := range 200 {
		gpus[i%8].Keys = "sm=60 tensor=30 samples=50,60,70,60,50,60"
		gpus[i%8].Processes = append(gpus[i%8].Processes, fakenvml.Process{PID: sleeper(b), Memory: 1 << 30, Utilization: 3})
	}
	lib, address, interval := fakenvml.New(b, gpus...), testkit.FreeAddress(b), setting(b, "FOOTPRINT_INTERVAL", time.Second)
	cmd := testkit.Command(b, append([]string{"producer", "--nats-url", testkit.NATS(b).URL, "--interval", interval.String(),
		"--metrics-listen", address, "--source", "auto", "--sysfs-root", b.TempDir()}, lib.Flags()[2:]...)...)
	cmd.Path = privateCopy(b, cmd.Path)
	pid := testkit.StartCommand(b, cmd).Cmd.Process.Pid
	if period := setting(b, "FOOTPRINT_SCRAPE", 0); period > 0 {
		go scrapeEvery(b, address, period)
	}
	time.Sleep(30 * time.Second)
	pids, half := append(children(b, pid), pid), setting(b, "FOOTPRINT_FOR", 70*time.Second)/2
	require.Len(b, pids, 2, "the producer and its NVML child")
	began, before := time.Now(), cpuSeconds(b, pids)
	first, second := peakPSS(b, pids, half), peakPSS(b, pids, half)
	b.ReportMetric(100*(cpuSeconds(b, pids)-before)/time.Since(began).Seconds(), "%core")
	b.ReportMetric(max(first, second), "MiB-PSS")
	b.ReportMetric(second-first, "MiB-growth")
	b.ReportMetric(0, "ns/op")
	require.Equal(b, 200, strings.Count(scrape(b, address), "\ngpuyard_workload_processes{"), "it measured all the while")
}

func setting(b testing.TB, name string, fallback time.Duration) time.Duration {
	if os.Getenv(name) == "" {
		return fallback
	}
	value, err := time.ParseDuration(os.Getenv(name))
	require.NoError(b, err, name)
	return value
}

// privateCopy keeps other processes from sharing the binary's pages, which would lower the PSS.
func privateCopy(b *testing.B, path string) string {
	code, err := os.ReadFile(path)
	require.NoError(b, err)
	path = filepath.Join(b.TempDir(), "gpuyard")
	require.NoError(b, os.WriteFile(path, code, 0o755))
	return path
}

func scrapeEvery(b *testing.B, address string, period time.Duration) {
	for ticks := time.Tick(period); b.Context().Err() == nil; <-ticks {
		if response, err := http.Get("http://" + address + "/metrics"); err == nil {
			_, _ = io.Copy(io.Discard, response.Body)
			response.Body.Close()
		}
	}
}

// cpuSeconds sums the scheduler's nanoseconds over all threads.
func cpuSeconds(b *testing.B, pids []int) (seconds float64) {
	for _, pid := range pids {
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", pid))
		require.NotEmpty(b, threads)
		for _, path := range threads {
			seconds += firstNumber(b, path, "") / 1e9
		}
	}
	return seconds
}

func peakPSS(b *testing.B, pids []int, span time.Duration) (peak float64) {
	for end := time.Now().Add(span); time.Now().Before(end); time.Sleep(time.Second) {
		sum := 0.0
		for _, pid := range pids {
			sum += firstNumber(b, fmt.Sprintf("/proc/%d/smaps_rollup", pid), "\nPss:") / 1024
		}
		peak = max(peak, sum)
	}
	return peak
}

func firstNumber(b *testing.B, path, after string) float64 {
	text, err := os.ReadFile(path)
	require.NoError(b, err)
	_, rest, _ := strings.Cut(string(text), after)
	n, err := strconv.ParseFloat(strings.Fields(rest)[0], 64)
	require.NoError(b, err)
	return n
}
