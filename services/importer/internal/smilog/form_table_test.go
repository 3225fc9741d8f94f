package smilog

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/testkit"
)

const migTable = `Tue Mar  4 10:00:00 2025
| NVIDIA-SMI 570.00.00              Driver Version: 570.00.00      CUDA Version: 12.8     |
|   0  NVIDIA A100-SXM4-40GB          On  |   00000000:10:00.0 Off |                   On |
| N/A   50C    P0             90W /  400W |     900MiB /  40960MiB |     N/A      Default |
|                                         |                        |              Enabled |
+-----------------------------------------+------------------------+----------------------+
|   1  ERR!                           On  |   00000000:11:00.0 N/A |                 ERR! |
|ERR!  ERR! ERR!            ERR! / ERR!   | Not Supported          |    ERR!      Default |
+-----------------------------------------+------------------------+----------------------+
| MIG devices:                                                                            |
| GPU  GI  CI  MIG |                     Memory-Usage |        Vol|        Shared         |
|==================+==================================+===========+=======================|
|  0    2   0   0  |             800MiB / 19968MiB    | 14      0 |  3   0    2    0    0 |
|                  |                 3MiB / 32767MiB  |           |                       |
+------------------+                                  +-----------+-----------------------+
|  0    2   1   1  |                                  | 28      0 |  3   0    2    0    0 |
+------------------+----------------------------------+-----------+-----------------------+
|  0   13   0   2  |              12MiB /  4864MiB    | 14      0 |  1   0    0    0    0 |
+------------------+----------------------------------+-----------+-----------------------+
| Processes:                                                                              |
|=========================================================================================|
|    0    2    0              101      C   python                                  300MiB |
|    0    2    1              102      C   python                                  400MiB |
|    1   N/A  N/A             103      G   /usr/lib/xorg/Xorg                        N/A  |
+-----------------------------------------------------------------------------------------+
`

func TestSlicesHoldTheirProcessesAndMissingValuesAreUnknown(t *testing.T) {
	got := read(migTable, Options{})
	require.NoError(t, got.err)
	require.Empty(t, got.skips)
	assert.Equal(t, 2, got.GPUs)

	var records []string
	for _, row := range got.rows {
		measurement := row.Event("n", "r")
		d := measurement.Devices[0]
		records = append(records, fmt.Sprintf("%s of %s: %s, %s%%, %s of %s B, %s W", d.GPUID, show(d.ParentGPUID),
			show(d.Name), show(d.ComputeUtilization), show(d.MemoryUsed), show(d.MemoryTotalBytes), show(d.PowerWatts)))
		for _, p := range measurement.Processes {
			records = append(records, fmt.Sprintf("  %s on %s: %s B", *p.Workload, p.GPUID, show(p.MemoryUsed)))
		}
	}
	assert.Equal(t, []string{
		"n/0000:10:00.0 of -: NVIDIA A100-SXM4-40GB, -%, 943718400 of 42949672960 B, 90 W",
		"n/0000:11:00.0 of -: -, -%, - of - B, - W",
		"  process:n/Xorg-103 on n/0000:11:00.0: - B",
		"n/0000:10:00.0-mig-2 of n/0000:10:00.0: -, -%, 838860800 of 20937965568 B, - W",
		"  process:n/python-101 on n/0000:10:00.0-mig-2: 314572800 B",
		"  process:n/python-102 on n/0000:10:00.0-mig-2: 419430400 B",
		"n/0000:10:00.0-mig-13 of n/0000:10:00.0: -, -%, 12582912 of 5100273664 B, - W",
	}, records)
}

func TestAShortenedCommandGivesItsProgramAndNoArgument(t *testing.T) {
	for command, want := range map[string]string{
		"...da3/envs/main/bin/python3.12": "python3.12",
		`...gram Files\Some Tool\a b.exe`: "a b.exe",
		"...ityHealthSystray.exe":         "ityHealthSystray.exe",
		"...-token=c2VjcmV0/c2VjcmV0":     "",
		"...c2VjcmV0c2VjcmV0":             "",
		"...r:secret@db.example/main":     "",
		"Insufficient Permissions":        "",
		"a|b":                             "a|b",
	} {
		got := read(strings.Replace(migTable, "/usr/lib/xorg/Xorg", command, 1), Options{})
		assert.Equal(t, want, got.rows[1].Processes[0].Program, command)
	}
}

func TestATableMayStandAmongOtherText(t *testing.T) {
	var log string
	for line := range strings.Lines(migTable) {
		log += "3: " + line + "step 40 | loss 0.25 | 12% | done\n"
	}

	got := read(log, Options{})

	assert.Empty(t, got.skips)
	assert.Equal(t, read(migTable, Options{}).brief(), got.brief())
}

func TestRowsOutweighATableThatAJobPrintedFirst(t *testing.T) {
	assert.Equal(t, read(header+first+second, Options{}).brief(), read(migTable+header+first+second, Options{}).brief())
}

func TestWatchGivesEveryTableThatItDrew(t *testing.T) {
	_, err := exec.LookPath("watch")
	testkit.Need(t, "watch", err)

	// Processes come and go, so that the lines below them scroll.
	h := history{cadence: 10 * time.Second}
	for tick, processes := range []int{3, 0, 2, 3, 3, 1} {
		h.ticks = append(h.ticks, []gpuState{
			{percent: tick * 20, mebibytes: 99_000 >> (tick * 3), watts: 40, pids: []int{7, 4242, 4194304}[:processes]},
			{percent: 7, mebibytes: 1111, watts: 100 - tick, pids: []int{11, 12, 13, 14, 15}},
		})
	}

	// The table is 91 columns wide, so the narrower terminal breaks its lines.
	for _, terminal := range []string{"xterm-256color", "screen", "linux", "vt100"} {
		for _, columns := range []string{"80", "120"} {
			t.Run(terminal+" "+columns, func(t *testing.T) {
				t.Parallel()
				dir := t.TempDir()
				for tick := range h.ticks {
					table := h.tableAt(tick, tableLayouts["580"])
					require.NoError(t, os.WriteFile(filepath.Join(dir, strconv.Itoa(tick)), []byte(table), 0o600))
				}

				// Each run prints and removes the next table. watch ends at the run that finds none.
				watch := exec.CommandContext(t.Context(), "watch", "--interval", "0.1", "--errexit", `set -- *; cat $1 && rm $1`)
				watch.Dir = dir
				watch.Env = append(os.Environ(), "TERM="+terminal, "COLUMNS="+columns, "LINES=70")
				log, _ := watch.Output()

				got := read(string(log), Options{})
				require.NoError(t, got.err)
				assert.Empty(t, got.skips)
				devices, processes := describe(got.rows)
				assert.Equal(t, h.devices(), devices)
				assert.Equal(t, h.processes(), processes)
			})
		}
	}
}
