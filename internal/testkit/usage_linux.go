package testkit

import (
	"testing"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/require"
)

// CPUSeconds is the CPU time of a process so far. With children, it counts them too, alive or ended.
func CPUSeconds(t testing.TB, pid int, children bool) (seconds float64) {
	const ticksPerSecond = 100
	all, err := procfs.AllProcs()
	require.NoError(t, err)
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
