package smilog

import (
	"fmt"
	"strings"
	"time"

	"pgregory.net/rapid"
)

// history is what a node's GPUs did. The tests write it in each form, and expect it back.
type history struct {
	cadence time.Duration
	// ticks holds the GPUs at each tick.
	ticks [][]gpuState
}

type gpuState struct {
	percent   int
	mebibytes int
	watts     int
	pids      []int
}

// historyStart is close to midnight, so that most histories cross it.
var historyStart = time.Date(2025, 3, 14, 23, 59, 45, 0, time.UTC)

func drawHistory(t *rapid.T) history {
	gpu := rapid.Custom(func(t *rapid.T) gpuState {
		return gpuState{
			percent:   rapid.IntRange(0, 100).Draw(t, "percent"),
			mebibytes: rapid.IntRange(0, 99_999).Draw(t, "mebibytes"),
			watts:     rapid.IntRange(1, 999).Draw(t, "watts"),
			pids:      []int{7, 4242, 4194304}[:rapid.IntRange(0, 3).Draw(t, "processes")],
		}
	})
	gpus := rapid.IntRange(1, 4).Draw(t, "gpus")
	return history{
		cadence: time.Duration(rapid.SampledFrom([]int{1, 10, 600}).Draw(t, "seconds")) * time.Second,
		ticks:   rapid.SliceOfN(rapid.SliceOfN(gpu, gpus, gpus), 2, 6).Draw(t, "ticks"),
	}
}

func (h history) at(tick int) time.Time { return historyStart.Add(time.Duration(tick) * h.cadence) }

// each joins what write returns for each GPU at each tick.
func (h history) each(write func(at time.Time, index int, gpu gpuState) string) string {
	var log strings.Builder
	for tick, gpus := range h.ticks {
		for index, gpu := range gpus {
			log.WriteString(write(h.at(tick), index, gpu))
		}
	}
	return log.String()
}

// devices and processes describe the history as describe does the rows that were read.
func (h history) devices() string {
	return h.each(func(at time.Time, index int, gpu gpuState) string {
		return fmt.Sprintln(at, h.cadence, index, gpu.percent, gpu.mebibytes<<20, gpu.watts)
	})
}

func (h history) processes() string {
	return h.each(func(at time.Time, index int, gpu gpuState) (lines string) {
		for _, pid := range gpu.pids {
			lines += fmt.Sprintln(at, h.cadence, index, pid, "train", (pid%1000)<<20)
		}
		return lines
	})
}

func describe(rows []Row) (devices, processes string) {
	for _, r := range rows {
		if r.ProcessID != nil {
			processes += fmt.Sprintln(r.Time, r.Interval, *r.Index, *r.ProcessID, r.Program, show(r.MemoryUsedBytes))
			continue
		}

		devices += fmt.Sprintln(r.Time, r.Interval, *r.Index, show(r.UtilizationPercent), show(r.MemoryUsedBytes), show(r.PowerWatts))
		_, listed := describe(r.Processes)
		processes += listed
	}
	return devices, processes
}

// tableLayout is how one generation of drivers prints its table.
type tableLayout struct {
	heading string
	// gpu takes the index twice, and then watts, MiB and percent.
	gpu       string
	processes string
	// process takes the index, the PID and MiB.
	process string
}

var tableLayouts = map[string]tableLayout{
	"295": {
		heading: `+------------------------------------------------------+
| NVIDIA-SMI 3.295.00   Driver Version: 295.00         |
|-------------------------------+----------------------+----------------------+
| Nb.  Name                     | Bus Id        Disp.  | Volatile ECC SB / DB |
| Fan   Temp   Power Usage /Cap | Memory Usage         | GPU Util. Compute M. |
|===============================+======================+======================|
`,
		gpu: `| %d.  Tesla M2090               | 0000:1%d:00.0  Off    |         0          0 |
|  N/A   50 C  P0   %3dW / 999W |   3%% %5dMB / 99999MB |  %3d%%     Default    |
|-------------------------------+----------------------+----------------------|
`,
		processes: `| Compute processes:                                               GPU Memory |
|  GPU  PID     Process name                                       Usage      |
`,
		process: "|  %d.  %-7d  ./train                                               %3dMB  |\n",
	},
	"418": {
		heading: `+-----------------------------------------------------------------------------+
| NVIDIA-SMI 418.00       Driver Version: 418.00       CUDA Version: 10.1     |
|-------------------------------+----------------------+----------------------+
| GPU  Name        Persistence-M| Bus-Id        Disp.A | Volatile Uncorr. ECC |
| Fan  Temp  Perf  Pwr:Usage/Cap|         Memory-Usage | GPU-Util  Compute M. |
|===============================+======================+======================|
`,
		gpu: `|   %d  Tesla V100-SXM2...  On   | 00000000:1%d:00.0 Off |                    0 |
|100%%   50C    P0   %3dW / 999W |  %5dMiB / 99999MiB |    %3d%%   E. Process |
+-------------------------------+----------------------+----------------------+
`,
		processes: `
+-----------------------------------------------------------------------------+
| Processes:                                                       GPU Memory |
|  GPU       PID   Type   Process name                             Usage      |
`,
		process: "|    %d   %7d      C   ...miniconda3/envs/a-long-name/bin/train     %3dMiB |\n",
	},
	"580": {
		heading: `+-----------------------------------------------------------------------------------------+
| NVIDIA-SMI 580.00.00              Driver Version: 580.00.00      CUDA Version: 13.0     |
+-----------------------------------------+------------------------+----------------------+
| GPU  Name                 Persistence-M | Bus-Id          Disp.A | Volatile Uncorr. ECC |
| Fan  Temp   Perf          Pwr:Usage/Cap |           Memory-Usage | GPU-Util  Compute M. |
|                                         |                        |               MIG M. |
|=========================================+========================+======================|
`,
		gpu: `|   %d  NVIDIA H100 80GB HBM3          On  |   00000000:1%d:00.0 Off |                    0 |
| N/A   50C    P0            %3dW /  999W |   %5dMiB /  99999MiB |    %3d%%      Default |
|                                         |                        |             Disabled |
+-----------------------------------------+------------------------+----------------------+
`,
		processes: `
+-----------------------------------------------------------------------------------------+
| Processes:                                                                              |
|  GPU   GI   CI              PID   Type   Process name                        GPU Memory |
|        ID   ID                                                               Usage      |
`,
		process: "|    %d   N/A  N/A         %7d    M+C   /opt/train --key 1                      %3dMiB |\n",
	},
}

// tableAt prints one tick.
func (h history) tableAt(tick int, layout tableLayout) string {
	text := h.at(tick).Format(time.ANSIC) + "       \n" + layout.heading
	for index, gpu := range h.ticks[tick] {
		text += fmt.Sprintf(layout.gpu, index, index, gpu.watts, gpu.mebibytes, gpu.percent)
	}

	inner := len(fmt.Sprintf(layout.process, 0, 0, 0)) - len("||\n")
	text += layout.processes + "|" + strings.Repeat("=", inner) + "|\n"
	for index, gpu := range h.ticks[tick] {
		for _, pid := range gpu.pids {
			text += fmt.Sprintf(layout.process, index, pid, pid%1000)
		}
	}
	return text + "+" + strings.Repeat("-", inner) + "+\n"
}

func (h history) table(layout tableLayout) (log string) {
	for tick := range h.ticks {
		log += h.tableAt(tick, layout)
	}
	return log
}

// monitor prints dmon's or pmon's header, and a row with its time for each line that rows returns.
func (h history) monitor(timeHeader, timeLayout, header string, rows func(gpu gpuState) []string) string {
	return h.each(func(at time.Time, index int, gpu gpuState) (lines string) {
		if index == 0 && at.Second()%2 == 1 { // The tools repeat it now and then.
			lines = "#" + timeHeader + " gpu " + header + "\n# Idx   %   MB\n"
		}
		for _, row := range rows(gpu) {
			lines += fmt.Sprintf(" %s %4d %s\n", at.Format(timeLayout), index, row)
		}
		return lines
	})
}

func (h history) dmon(timeHeader, timeLayout string) string {
	return h.monitor(timeHeader, timeLayout, "  pwr gtemp mtemp    sm   mem    fb  bar1", func(gpu gpuState) []string {
		return []string{fmt.Sprintf("%5d    50     - %5d     1 %5d     2", gpu.watts, gpu.percent, gpu.mebibytes)}
	})
}

func (h history) pmon(timeHeader, timeLayout string) string {
	return h.monitor(timeHeader, timeLayout, "    pid  type    sm    fb   command", func(gpu gpuState) (rows []string) {
		for _, pid := range gpu.pids {
			rows = append(rows, fmt.Sprintf("%7d     C     - %5d   train --key 1  ", pid, pid%1000))
		}
		if len(rows) == 0 {
			return []string{"      -     -     -     -   -              "}
		}
		return rows
	})
}

// csv prints a header, and rows from a format that takes the time, the index, percent, MiB and watts.
func (h history) csv(header, format string, stamp func(time.Time) string) string {
	return header + "\n" + h.each(func(at time.Time, index int, gpu gpuState) string {
		return fmt.Sprintf(format+"\n", stamp(at), index, gpu.percent, gpu.mebibytes, gpu.watts)
	})
}

// dateLines prints a loop of date and nvidia-smi, which names no GPU.
func (h history) dateLines(layout string) string {
	return h.each(func(at time.Time, index int, gpu gpuState) (lines string) {
		if index == 0 {
			lines = at.Format(layout) + "\nutilization.gpu [%], memory.used [MiB], power.draw [W]\n"
		}
		return lines + fmt.Sprintf("%d %%, %d MiB, %d.00 W\n", gpu.percent, gpu.mebibytes, gpu.watts)
	})
}
