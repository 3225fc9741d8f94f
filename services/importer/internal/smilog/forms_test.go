package smilog

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"

	"github.com/gpuyard/gpuyard/libs/events"
)

// written is a history in one form, with the options that it needs.
type written struct {
	log     string
	options Options
	// These say what the form holds.
	noDevices bool
	processes bool
}

func writeForms(h history) map[string]written {
	const names = "index, utilization.gpu [%], memory.used [MiB], power.draw [W]"
	layout := func(layout string) func(time.Time) string {
		return func(at time.Time) string { return at.Format(layout) }
	}
	unix := func(at time.Time) string { return strconv.FormatInt(at.Unix(), 10) }

	gpus := Options{GPUs: len(h.ticks[0])}
	day := Options{Start: "2025-03-14"}
	counted := Options{Start: "2025-03-14 23:59:45", Interval: h.cadence}
	bare := counted
	bare.GPUs = gpus.GPUs
	bare.Columns = []string{"utilization.gpu", "memory.used", "power.draw"}

	forms := map[string]written{
		"dmon -o DT": {log: h.dmon("Date Time", "20060102 15:04:05")},
		"dmon -o T":  {log: h.dmon("Time", "15:04:05"), options: day},
		"dmon -o D":  {log: h.dmon("Date", "20060102"), options: counted},
		"dmon":       {log: h.dmon("", ""), options: counted},
		"pmon -o DT": {log: h.pmon("Date Time", "20060102 15:04:05"), noDevices: true, processes: true},
		"pmon":       {log: h.pmon("", ""), options: counted, noDevices: true, processes: true},

		"dmon as CSV": {log: h.csv("#Date, Time, gpu, sm, fb, pwr", "%s, %d, %d, %d, %d", layout("20060102, 15:04:05"))},
		"amd-smi metric": {
			log: h.csv("timestamp,gpu,gfx_activity,vcn_activity,used_vram,socket_power", `%s,%d,%d,"[0, 'N/A']",%d,%d`, unix),
		},
		"amd-smi monitor": {log: h.csv("timestamp,gpu,xcp,gfx,vram_used,power_usage", "%s,%d,0,%d,%d,%d", unix)},

		"date and time": {log: h.csv("Date, Time, "+names, "%s, %d, %d, %d, %d", layout("2006-01-02, 15:04:05"))},
		"time and date": {log: h.csv("Time, Date, "+names, "%s, %d, %d, %d, %d", layout("3:04:05 PM, 1/2/2006"))},
		"no times":      {log: h.csv(names, "%s%d, %d, %d, %d", layout("")), options: counted},
		"nothing":       {log: h.csv("", "%[3]d, %[4]d, %[5]d", layout("")), options: bare},
		"one date":      {log: h.csv("Started 2025-03-14T23:59:45Z\n"+names, "%s%d, %d, %d, %d", layout("")), options: Options{Interval: h.cadence}},
	}
	for _, date := range []string{
		time.UnixDate, time.RFC1123Z, "Mon 02 Jan 2006 03:04:05 PM CET", "=== 2006-01-02 15:04:05 ===",
		"Monday, January 2, 2006 3:04:05 PM", "Mon 01/02/2006\n15:04:05",
	} {
		forms["date line "+date] = written{log: h.dateLines(date), options: gpus}
	}
	for driver, layout := range tableLayouts {
		forms["table "+driver] = written{log: h.table(layout), processes: true}
	}

	var filtered string
	for line := range strings.Lines(h.table(tableLayouts["580"])) {
		if strings.Contains(line, "MiB") || strings.Contains(line, " 2025") {
			filtered += line
		}
	}
	forms["table through grep"] = written{log: filtered, options: gpus}
	return forms
}

func drawForm(t *rapid.T, h history) written {
	forms := writeForms(h)
	return forms[rapid.SampledFrom(slices.Sorted(maps.Keys(forms))).Draw(t, "form")]
}

// resavings change a file as shells, editors and mail do.
var resavings = []func(log string) string{
	func(log string) string { return log },
	func(log string) string { return strings.ReplaceAll(log, "\n", "\r\n") },
	func(log string) string { return strings.ReplaceAll(log, "\n", "\r") },
	func(log string) string { return strings.ReplaceAll(log, "\n", "  \n\n") },
	func(log string) string { return strings.ReplaceAll(log, " ", "\u00a0") },
	func(log string) string { return strings.ReplaceAll(strings.ReplaceAll(log, "   ", " "), "  ", " ") },
	func(log string) string { return "\ufeffA log of node gpu-one\n```\n" + log + "```\n\x1a" },
	func(log string) string { return strings.ReplaceAll(log, "\n", "\x1b[0m\n\x1b[?25h") },
	func(log string) string {
		text, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(log)
		return text
	},
	func(log string) string {
		var packed bytes.Buffer
		writer := gzip.NewWriter(&packed)
		_, _ = writer.Write([]byte(log))
		_ = writer.Close()
		return packed.String()
	},
}

func TestEveryFormGivesItsHistoryBackHoweverItIsSaved(t *testing.T) {
	for _, name := range slices.Sorted(maps.Keys(writeForms(history{ticks: [][]gpuState{{{}}}}))) {
		t.Run(name, rapid.MakeCheck(func(t *rapid.T) {
			h := drawHistory(t)
			form := writeForms(h)[name]
			resave := resavings[rapid.IntRange(0, len(resavings)-1).Draw(t, "resaving")]
			decoded, err := decode(strings.NewReader(resave(form.log)))
			require.NoError(t, err)
			log, err := io.ReadAll(decoded)
			require.NoError(t, err)

			got := read(string(log), form.options)

			require.NoError(t, got.err, form.log)
			require.Empty(t, got.skips, form.log)
			require.Equal(t, len(h.ticks[0]), got.GPUs)
			devices, processes := describe(got.rows)
			if !form.noDevices {
				require.Equal(t, h.devices(), devices, form.log)
			}
			if form.processes {
				require.Equal(t, h.processes(), processes, form.log)
			}
		}))
	}
}

// A row is stored once, so one that is read from a log that is still growing must be what it will always be.
func TestAGrowingLogOfAnyFormGivesOnlyFinalRows(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		h := drawHistory(t)
		form := drawForm(t, h)
		whole := map[int]Row{}
		for _, row := range valuesOf(read(form.log, form.options).rows) {
			whole[row.Line] = row
		}

		// One table alone does not show whether its log's tables list processes.
		least := 0
		if strings.Contains(form.log, "NVIDIA-SMI") {
			least = strings.Index(form.log, "rocesses:") + len("rocesses:") + 100
		}
		for _, cut := range rapid.SliceOfN(rapid.IntRange(least, len(form.log)), 8, 8).Draw(t, "cuts") {
			for _, row := range valuesOf(read(form.log[:cut], form.options).rows) {
				require.Equal(t, whole[row.Line], row, form.log[:cut])
			}
		}
	})
}

// valuesOf drops what later lines may rightly change.
func valuesOf(rows []Row) []Row {
	for i := range rows {
		rows[i].Interval = 0
		rows[i].unnamed = false
		valuesOf(rows[i].Processes)
	}
	return rows
}

func TestALostLineOfATableGivesNoOtherRowAWrongValue(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		h := drawHistory(t)
		h.cadence = 10 * time.Second // At 1 s, the row after a lost one would stand for both.
		layout := tableLayouts[rapid.SampledFrom(slices.Sorted(maps.Keys(tableLayouts))).Draw(t, "driver")]
		lines := slices.Collect(strings.Lines(h.table(layout)))
		at := rapid.IntRange(0, len(lines)-1).Draw(t, "line")
		lines[at] = lines[at][:rapid.IntRange(0, len(lines[at])/2).Draw(t, "kept")] + "\n"

		got := read(strings.Join(lines, ""), Options{Interval: h.cadence})

		require.NoError(t, got.err)
		require.GreaterOrEqual(t, len(got.rows), (len(h.ticks)-1)*len(h.ticks[0]))
		devices, processes := describe(got.rows)
		for line := range strings.Lines(devices + processes) {
			require.Contains(t, h.devices()+h.processes(), line, strings.Join(lines, ""))
		}
	})
}

func TestAMDsColumnsMeanWhatTheirCommandMeans(t *testing.T) {
	device := func(log string) events.Device {
		got := read("'CTRL' + 'C' to stop watching output:\n"+log, Options{})
		require.NoError(t, got.err)
		require.Empty(t, got.skips)
		return got.rows[0].Event("n", "r").Devices[0]
	}

	metric := device("timestamp,gpu,gfx_activity,umc_activity,gfx_0_clk,edge,hotspot,mem\n1741082400,3,20,5,1400,N/A,61,55\n")
	assert.Equal(t, events.VendorAMD, metric.Vendor)
	assert.Equal(t, "n/index-3", metric.GPUID)
	assert.Equal(t, new(5.0), metric.MemoryCopyPercent)
	assert.Equal(t, new(int64(1400)), metric.SMClockMHz)
	assert.Equal(t, new(61.0), metric.TemperatureCelsius, "the hotspot stands in for a missing edge")
	assert.Equal(t, events.Readings{"memory_temperature_celsius": new(55.0)}, metric.Readings)
	assert.Equal(t, new(48.0), device("timestamp,gpu,hotspot,edge\n1741082400,0,61,48\n").TemperatureCelsius)

	monitor := device("timestamp,gpu,hotspot_temperature,gfx,mem\n1741082400,0,61,20,55\n")
	assert.Equal(t, new(55.0), monitor.MemoryCopyPercent)
	assert.Empty(t, monitor.Readings)

	script := device("timestamp,gpu,gpu_util,vram_used,hotspot\n1741082400,0,20,7.5,61\n")
	assert.Equal(t, events.VendorNVIDIA, script.Vendor)
	assert.Nil(t, script.MemoryUsed, "a script's vram_used may be in any unit")

	got := read("timestamp,gpu,name,pid,gtt_mem,cpu_mem,vram_mem,gfx\n1741082400,1,train,77,1,2,3000000000,9\n", Options{})
	process := got.rows[0].Event("n", "r").Processes[0]
	assert.Equal(t, "amd process:n/train-77 3000000000 -",
		fmt.Sprint(process.Vendor, " ", *process.Workload, " ", show(process.MemoryUsed), " ", show(process.ComputeUtilization)))
}

func TestOnlyPmonGivesAProcessItsUtilization(t *testing.T) {
	utilization := func(log string) string {
		return show(read(log, Options{}).rows[0].Event("n", "r").Processes[0].ComputeUtilization)
	}
	assert.Equal(t, "35", utilization("#Date Time gpu pid type sm mem command\n20250304 10:00:00 0 7 C 35 9 train\n"))
	assert.Equal(t, "-", utilization("timestamp, index, pid, utilization.gpu\n1741082400, 0, 7, 35\n"))
}

func TestAShellMayStampEachLineOfDmon(t *testing.T) {
	got := read("2025-03-04 10:00:00 # gpu  pwr  sm\n2025-03-04 10:00:00 # Idx    W   %\n"+
		"2025-03-04 10:00:00     0   40  20\n2025-03-04 10:00:05     0   60  70\n", Options{})

	assert.Empty(t, got.skips)
	assert.Equal(t, []string{"03-04 10:00:00.000 index-0 5s 20 - 40", "03-04 10:00:05.000 index-0 5s 70 - 60"}, got.brief())
}

func TestARepeatedHeaderKeepsTheCommandColumn(t *testing.T) {
	const tick = "# gpu pid type sm command\n0 7 C 35 train --key 1\n"
	got := read(tick+tick, Options{Start: "2025-03-04", Interval: time.Second})

	assert.Empty(t, got.skips)
	assert.Equal(t, "train", got.rows[1].Program)
}

func TestASkippedSecondIsNoBreak(t *testing.T) {
	log := header
	for _, second := range []int{0, 1, 2, 4, 5, 6, 9} {
		log += fmt.Sprintf("%d, 0, 1, 1, 1\n", 1749823200+second)
	}

	var intervals []float64
	for _, row := range read(log, Options{}).rows {
		intervals = append(intervals, row.Interval.Seconds())
	}
	assert.Equal(t, []float64{1, 1, 1, 2, 1, 1, 1}, intervals)
}

func TestMissingTimesAreAskedFor(t *testing.T) {
	const (
		named   = "index, utilization.gpu\n0, 5\n0, 6\n"
		unnamed = "utilization.gpu, memory.used\n5, 1\n6, 1\n"
		start   = "2025-03-04 10:00:00"
	)
	counted := Options{Start: start, Interval: time.Second}
	twoGPUs := Options{Start: start, Interval: time.Second, GPUs: 2}

	for _, c := range []struct {
		log     string
		options Options
		want    string
	}{
		{log: named, want: "--start '2025-03-04 10:00:00' --cadence 1s"},
		{log: named, options: Options{Start: start}, want: "as in --cadence 1s"},
		{log: named, options: Options{Start: "noon"}, want: `--start is "noon"`},
		{log: named, options: Options{Start: "10:00:00"}, want: `--start is "10:00:00"`},
		{log: named, options: Options{Start: "03/04/2025 10:00"}, want: "--date-order"},
		{log: "# Exported " + start + "\n" + named, want: "the one date, on line 1"},
		{log: "wall, index, gpu_util\n" + start + ", 0, bad\n" + start + ", 1, 5\n", want: "name it timestamp with --columns"},
		{log: "2025-03-04\n" + named, want: "has no time of day"},
		{log: "03/04/2025 10:00:00\n" + named, want: "--date-order"},
		{log: "#Time gpu sm\n10:00:00 0 5\n", want: "as in --start 2025-03-04"},
		{log: "#Date gpu sm\n20250304 0 5\n", want: "give --start and --cadence"},
		{log: "# gpu rxpci txpci\n0 1 2\n", want: "dmon -s pucm -o DT"},
		{log: unnamed, options: counted, want: "--gpus"},
		{log: unnamed + "lost\n7, 1\n", options: twoGPUs, want: "line 4 is damaged"},
		{log: header + first, options: counted, want: "leave --start out"},
		{log: "gpu_bus_id, pid\n0000:10:00.0, 7\n", options: counted, want: "no row while none runs"},
	} {
		got := read(c.log, c.options)
		assert.ErrorContains(t, got.err, c.want, c.log)
		assert.Empty(t, got.rows, c.log)
	}
}

func TestADamagedValueKeepsItsPlaceInALogWithNoTimes(t *testing.T) {
	got := read("utilization.gpu, memory.used\n#DIV/0!, 1\n6, 1\n7, 1\n8, 1\n",
		Options{Start: "2025-03-04T10:00:00+01:00", Interval: time.Second, GPUs: 2})

	assert.Equal(t, []int{2}, got.skippedLines())
	assert.Equal(t, []string{
		"03-04 09:00:00.000 index-1 1s 6 1048576 -",
		"03-04 09:00:01.000 index-0 1s 7 1048576 -",
		"03-04 09:00:01.000 index-1 1s 8 1048576 -",
	}, got.brief())
}

func TestATickThatLostItsDateLineIsSkipped(t *testing.T) {
	got := read("index, utilization.gpu\n1741082400\n0, 1\n0, 2\n1741082420\n0, 3\n", Options{})

	assert.Equal(t, []int{4}, got.skippedLines())
	assert.Equal(t, []string{"03-04 10:00:00.000 index-0 20s 1 - -", "03-04 10:00:20.000 index-0 20s 3 - -"}, got.brief())
}

func TestFormsThatAreNotReadAreNamed(t *testing.T) {
	const lookalike = "|   0  Card  On | 0000:10:00.0 Off | 0 |\n| N/A 30C P0 90W / 600W | 7MiB / 9000MiB | 0% Default |\n"

	for log, want := range map[string]string{
		"\n=======NVSMI LOG=======\nTimestamp : Tue Mar  4 10:00:00 2025\n": "nvidia-smi -q, which import does not read: " + nvidiaAdvice,
		"<?xml version=\"1.0\" ?>\n<nvidia_smi_log>\n":                      "nvidia-smi's XML",
		"0, pwrDraw , 1741082400000000, 40\n":                               "nvidia-smi stats",
		"| NVITOP 1.3.2   Driver Version: 550.00 |\n" + lookalike:           "nvitop",
		"| HL-SMI Version: hl-1.0 |\n" + lookalike:                          "hl-smi",
		"[0] NVIDIA L4 | 50°C,  20 % |  1000 / 23034 MB | ada(990M)\n":      "gpustat",
		"#Entity   GPUTL  POWER\nID\nGPU 0     20     40.1\n":               "dcgmi dmon, which import does not read: " + dcgmAdvice,
		"DCGM_FI_DEV_GPU_UTIL{gpu=\"0\"} 20\n":                              "--prometheus",
		"==== ROCm System Management Interface ====\n":                      "rocm-smi, which import does not read: " + amdAdvice,
		"timestamp,device,GPU use (%)\n1741082400,card0,20\n":               "rocm-smi",
		"GPU  POWER  GPU_T  GFX%  MEM%\n  0  240 W  40 °C  20 %   5 %\n":    "amd-smi's output for a terminal",
		"03-04-2025 10:00:00 RAM 2000/7620MB (lfb 2x4MB) GR3D_FREQ 20%\n":   "tegrastats",
		"{\"gpu\": 0, \"load\": 20}\n":                                      "this is JSON",
		"epoch one: loss is down\n":                                         "found no header or table",
	} {
		err := read(log, Options{}).err
		assert.ErrorContains(t, err, want)
		assert.ErrorContains(t, err, rewriteAdvice)
	}
}

func TestTheAdvisedHeadersAreRead(t *testing.T) {
	rewritten := rewriteAdvice[strings.Index(rewriteAdvice, "timestamp"):]
	assert.Equal(t, []string{"03-04 10:00:00.000 index-0 0s 20 1048576 -"}, read(rewritten+"\n1741082400,0,20,1\n", Options{}).brief())

	_, query, _ := strings.Cut(nvidiaAdvice, "--query-gpu=")
	query, _, _ = strings.Cut(query, " ")
	got := read(query+"\n", Options{})
	assert.NoError(t, got.err)
	assert.Empty(t, got.Ignored)
}

// FuzzForms starts from each form. Whatever is read must be an event that can be sent.
func FuzzForms(f *testing.F) {
	gpus := []gpuState{{percent: 20, mebibytes: 1000, watts: 40, pids: []int{7}}, {watts: 9}}
	for _, form := range writeForms(history{cadence: time.Second, ticks: [][]gpuState{gpus, gpus}}) {
		f.Add(form.log, form.options.Start, form.options.Interval > 0, uint8(form.options.GPUs))
	}
	f.Add(migTable, "", false, uint8(0))
	f.Add("\x1b[1;24r"+migTable+"\x1b[1;19H9\x1b[24;80H", "", false, uint8(0))

	f.Fuzz(func(t *testing.T, log, start string, hasCadence bool, gpus uint8) {
		options := Options{Start: start, GPUs: int(gpus)}
		if hasCadence {
			options.Interval = time.Second
		}

		got := read(log, options)

		require.Len(t, got.rows, got.Rows)
		for _, row := range got.rows {
			require.NotEmpty(t, row.Identifier())
			require.False(t, row.Time.IsZero())

			data, err := events.Marshal(row.Event("n", "r"))
			require.NoError(t, err)
			_, err = events.Unmarshal(data, "")
			require.NoError(t, err)
		}
	})
}
