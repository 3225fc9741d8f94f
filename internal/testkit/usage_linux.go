package testkit

import (
	"testing"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/require"
)

// ticksPerSecond is the unit of the times in /proc/PID/stat.
const ticksPerSecond = 100

// CPUSeconds returns the CPU time that a process has used so far. With children, it adds the time of the process's
// children, both the running ones and those that have ended.
func CPUSeconds(t testing.TB, pid int, children bool) (seconds float64) {
	processes, err := procfs.AllProcs()
	require.NoError(t, err)

	for _, process := range processes {
		stat, err := process.Stat()
		if err != nil {
			continue // It has ended since it was listed.
		}

		counted := stat.PID == pid || (children && stat.PPID == pid)
		if !counted {
			continue
		}

		seconds += stat.CPUTime()
		if children {
			// These two hold the time of the children that have ended.
			seconds += float64(stat.CUTime+stat.CSTime) / ticksPerSecond
		}
	}
	return seconds
}
