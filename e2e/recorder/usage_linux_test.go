package recorder_test

import (
	"testing"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/require"
)

// cpuSeconds is the CPU time of a process so far. With children, it counts them too, alive or ended.
func cpuSeconds(b *testing.B, pid int, children bool) (seconds float64) {
	const ticksPerSecond = 100
	all, err := procfs.AllProcs()
	require.NoError(b, err)
	for _, process := range all {
		stat, err := process.Stat()
		if err != nil || stat.PID != pid && (stat.PPID != pid || !children) {
			continue
		}
		if seconds += stat.CPUTime(); children {
			seconds += float64(stat.CUTime+stat.CSTime) / ticksPerSecond
		}
	}
	return seconds
}

// peakMiB is the most memory that a process has had resident.
func peakMiB(b *testing.B, pid int) float64 {
	process, err := procfs.NewProc(pid)
	require.NoError(b, err)
	status, err := process.NewStatus()
	require.NoError(b, err)
	return float64(status.VmHWM) / (1 << 20)
}
