package smilog

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/sheet"
)

// result is all that Read gives for a log.
type result struct {
	Summary
	rows  []Row
	skips []Skip
	err   error
}

// read reads a whole log, in UTC unless the options name a zone.
func read(log string, options Options) result {
	if options.Zone == nil {
		options.Zone = time.UTC
	}

	var got result
	onRow := func(row *Row) error {
		got.rows = append(got.rows, *row)
		return nil
	}
	onSkip := func(skip Skip) { got.skips = append(got.skips, skip) }
	got.Summary, got.err = Read(strings.NewReader(log), options, onRow, onSkip)
	return got
}

// show prints a value, or "-" for one that is unknown.
func show[T any](value *T) string {
	if value == nil {
		return "-"
	}
	return fmt.Sprint(*value)
}

// brief prints each row's time, GPU, interval, utilisation, memory and power.
func (r result) brief() (rows []string) {
	for _, row := range r.rows {
		rows = append(rows, fmt.Sprintf("%s %s %v %s %s %s",
			row.Time.Format("01-02 15:04:05.000"), row.Identifier(), row.Interval,
			show(row.UtilizationPercent), show(row.MemoryUsedBytes), show(row.PowerWatts)))
	}
	return rows
}

func (r result) skippedLines() (lines []int) {
	for _, s := range r.skips {
		lines = append(lines, s.Line)
	}
	return lines
}

// These make a log of two rows, as nvidia-smi writes it.
const (
	header = "timestamp, index, utilization.gpu [%], memory.used [MiB], power.draw [W]\n"
	first  = "2025/06/13 14:00:00.250, 0, 7 %, 1024 MiB, 70.50 W\n"
	second = "2025/06/13 14:00:02.250, 0, [N/A], 2048 MiB, 300.00 W\n"
)

func TestEverySpellingGivesTheSameRows(t *testing.T) {
	columns := strings.Split("timestamp,index,utilization.gpu,memory.used,power.draw", ",")
	stamped := func(firstTime, secondTime string) string {
		return header + firstTime + ", 0, 7, 1024, 70.5\n" + secondTime + ", 0, N/A, 2048, 300\n"
	}
	want := []string{
		"06-13 14:00:00.250 index-0 2s 7 1073741824 70.5",
		"06-13 14:00:02.250 index-0 2s - 2147483648 300",
	}

	for name, c := range map[string]struct {
		log     string
		options Options
	}{
		"as written":      {log: header + first + second},
		"no header":       {log: first + second, options: Options{Columns: columns}},
		"header and flag": {log: header + first + second, options: Options{Columns: columns}},
		"restart":         {log: header + first + header + second},
		"header later":    {log: first + header + second},
		"new columns": {
			log: header + first +
				"index, power.draw [W], timestamp, memory.used [MiB]\n" +
				"0, 300.00 W, 2025/06/13 14:00:02.250, 2048 MiB\n",
		},

		"CR and blanks": {log: strings.ReplaceAll(header+"\n  \n"+first+",,,,\n"+second, "\n", "\r")},
		"CRLF and title": {
			log: strings.ReplaceAll("sep=,\nGPU report, time\n# Exported: 2025-12-16\n"+header+first+second, "\n", "\r\n"),
		},
		"no line end":   {log: header + first + strings.TrimSpace(second)},
		"after a crash": {log: header + first + strings.Repeat("\x00", 2<<20) + second},

		"one column": {log: `"` + strings.ReplaceAll(header+first+second, "\n", "\"\n\"") + `"`},
		"German sheet": {
			log: "TIMESTAMP;Index;Utilization GPU (%);Memory Used (MiB);Power Draw (W);\n" +
				"13.06.2025 14:00:00,250;0;7;1.024;70,5;\n" +
				"13.06.2025 14:00:02,250;0;#N/A;2.048;300;\n",
		},
		"US sheet": {
			log: header +
				`6/13/25 2:00:00.250 PM,0,7%,"1,024",70.5` + "\n" +
				`6/13/25 2:00:02.250 PM,0,,"2,048",300` + "\n",
		},
		"tabs and GiB": {
			log: "timestamp\tindex\tutilization.gpu\tmemory.used [GiB]\tpower.draw.instant\n" +
				"13 Jun 2025 14:00:00.25\t0\t7\t1\t70.5\n" +
				"13 Jun 2025 14:00:02.25\t0\t[Not Supported]\t2\t300\n",
		},

		"exponents": {log: header + "2025/06/13 14:00:00.250,0,7E+00,1.024e3 MiB,7.05E+01\n" + second},
		"date and time in a sheet": {
			log: "Date;Time;index;utilization.gpu;memory.used;power.draw\n" +
				"45821;14:00:00,25;0;7;1024;70,5\n2025-06-13 00:00:00;14:00:02,25;0;;2048;300\n",
		},
		"command with commas": {log: "$ nvidia-smi --query-gpu=index,timestamp,memory.used,name\n" + header + first + second},

		"epoch seconds": {log: stamped("1749823200.25", "1749823202.25")},
		"epoch millis":  {log: stamped("1749823200250", "1749823202250")},
		"offsets":       {log: stamped("2025-06-13T16:00:00.250+02:00", "2025-06-13T14:00:02.25Z")},
		"serial days":   {log: stamped("45821.5833362269", "45821.583359375")},
		"date(1)":       {log: stamped("Fri Jun 13 14:00:00.25 UTC 2025", "Fri Jun 13 14:00:02.25 UTC 2025")},
		"local time": {
			log:     stamped("2025/06/13 09:00:00.250", "2025/06/13 09:00:02.250"),
			options: Options{Zone: time.FixedZone("", -5*3600)},
		},
		"stamped header": {
			log: "1749823200.25, index, utilization.gpu [%], memory.used [MiB], power.draw [W]\n" +
				"1749823200.25, 0, 7 %, 1024 MiB, 70.50 W\n" +
				"1749823202.25, index, utilization.gpu [%], memory.used [MiB], power.draw [W]\n" +
				"1749823202.25, 0, [N/A], 2048 MiB, 300.00 W\n",
		},
	} {
		t.Run(name, func(t *testing.T) {
			got := read(c.log, c.options)
			require.NoError(t, got.err)
			assert.Empty(t, got.skips)
			require.Equal(t, want, got.brief())

			for i, original := range read(header+first+second, Options{}).rows {
				assert.Equal(t, original.Event("n", "a").ID, got.rows[i].Event("n", "b").ID)
			}
		})
	}
}

func TestRefusalsNameTheNextStep(t *testing.T) {
	berlin, err := sheet.ParseZone("Europe/Berlin")
	require.NoError(t, err)

	for name, c := range map[string]struct {
		log  string
		want string
		// The log is refused with these options.
		refused Options
		// The log is read with these, if they are set.
		settled *Options
	}{
		"no header": {
			log:     first,
			want:    "--columns",
			settled: &Options{Columns: []string{"timestamp", "index", "x", "memory.used", "y"}},
		},
		"too few names": {
			log:     first,
			want:    "names 2 columns, and the log's rows have 5",
			refused: Options{Columns: []string{"timestamp", "memory.used"}},
		},
		"wrong names": {
			log:     header + first,
			want:    "contradicts",
			refused: Options{Columns: []string{"index", "timestamp", "a", "b", "c"}},
		},
		"wrong order": {
			log:     "5, 2025/06/13 14:00:00\n",
			want:    "--columns is in the log's order",
			refused: Options{Columns: []string{"timestamp", "memory.used"}},
		},
		"no time": {
			log:  "index, utilization.gpu [%]\n0, 5 %\n",
			want: "timestamp",
		},
		"day or month": {
			log:     header + "01/02/2025 10:00:00, 0, 1, 1, 1\n",
			want:    "--date-order",
			settled: &Options{DateOrder: sheet.DayFirst},
		},
		"mark or group": {
			log:     "timestamp;index;memory.used\n2025/06/13 14:00:00;0;1.234\n",
			want:    "--decimal",
			settled: &Options{Decimal: ','},
		},
		"repeated hour": {
			log:     header + "2025/10/26 02:30:00.000, 0, 1, 1, 1\n",
			want:    "--timezone +02:00",
			refused: Options{Zone: berlin},
			settled: &Options{},
		},
		"lost seconds": {
			log:  header + strings.Repeat("13.06.2025 14:00, 0, 1, 1, 1\n", 2),
			want: "lost their seconds",
		},
		"lost date": {
			log:  header + "27:52.2, 0, 1, 1, 1\n",
			want: "lost its date",
		},
		"unknown GPUs": {
			log:     ticks(4, 9),
			want:    "--gpus 4",
			settled: &Options{GPUs: 4},
		},
		"too many GPUs": {
			log:     ticks(4, 9),
			want:    "--gpus 4",
			refused: Options{GPUs: 8},
		},
		"too few GPUs": {
			log:     ticks(4, 9),
			want:    "--gpus 4",
			refused: Options{GPUs: 2},
		},
		"one GPU is all": {
			log:     ticks(1, 9),
			want:    "--gpus 1",
			refused: Options{GPUs: 4},
			settled: &Options{},
		},
		"whose process": {
			log:     "timestamp, pid\n2025/06/13 14:00:00, 7\n",
			want:    "--gpus 1",
			settled: &Options{GPUs: 1},
		},
		"endless line": {
			log:  strings.Repeat("x", 2<<20),
			want: "longer than 1 MiB",
		},
	} {
		t.Run(name, func(t *testing.T) {
			require.ErrorContains(t, read(c.log, c.refused).err, c.want)

			if c.settled != nil {
				got := read(c.log, *c.settled)
				require.NoError(t, got.err)
				assert.NotEmpty(t, got.rows)
			}
		})
	}
}

func TestALogWithNoRowsIsNoError(t *testing.T) {
	for _, log := range []string{"", header, strings.TrimSpace(header), header + "2025/06/1"} {
		got := read(log, Options{})
		assert.NoError(t, got.err, log)
		assert.Empty(t, got.rows)
	}
}

func TestDamagedLinesAreSkippedByNumber(t *testing.T) {
	got := read(header+first+
		"Unable to determine the device handle for GPU0000:01:00.0: Unknown Error\n"+
		"2025/06/13 14:00:01.000, 0, 140 %, 1 MiB, 1.00 W\n"+
		"2025/06/13 14:00:01.500, 0, 7 %, 102025/06/13 14:00:01.750, 0, 7 %, 1024 MiB, 70.50 W\n"+
		"2025/06/13 14:00:01.800, 0, \"7\n"+
		first+second, Options{})

	require.NoError(t, got.err)
	assert.Equal(t, []int{3, 4, 5, 6, 7}, got.skippedLines())
	assert.Len(t, got.rows, 2)
}

func TestTheHourThatRepeatsKeepsItsOrder(t *testing.T) {
	berlin, err := sheet.ParseZone("Europe/Berlin")
	require.NoError(t, err)
	log := header
	for _, clock := range []string{"01:30", "02:00", "02:30", "02:00", "02:30", "03:00"} {
		log += "2025/10/26 " + clock + ":00.000, 0, 1, 1, 1\n"
	}

	got := read(log, Options{Zone: berlin})

	require.Len(t, got.rows, 6)
	for i, row := range got.rows {
		assert.Equal(t, time.Date(2025, 10, 25, 23, 30+30*i, 0, 0, time.UTC), row.Time)
	}
}

func TestIntervalsFollowTheCadenceAndNotTheBreaks(t *testing.T) {
	log := header
	seconds := []int{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 600, 601, 611, 621, 631, 641, 651}
	for _, s := range seconds {
		log += fmt.Sprintf("%d, 0, 1, 1, 1\n", 1749823200+s)
	}

	var intervals []float64
	for _, row := range read(log, Options{}).rows {
		intervals = append(intervals, row.Interval.Seconds())
	}
	assert.Equal(t, []float64{1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 10, 10}, intervals)

	// A single tick shows no cadence, so it has an interval only if the user states one.
	unstated := read(header+first, Options{}).rows[0]
	assert.Nil(t, unstated.Event("n", "r").Devices[0].IntervalMS)
	stated := read(header+first, Options{Interval: 5 * time.Second}).rows[0]
	assert.Equal(t, new(int64(5000)), stated.Event("n", "r").Devices[0].IntervalMS)
}

func TestIdentityAndThrottling(t *testing.T) {
	got := read("timestamp, uuid, pci.bus_id, index, clocks_throttle_reasons.hw_slowdown\n"+
		"2025/06/13 14:00:00.000, GPU-5FD4f087-86f3-7a43-b711-4771313afc50, 00000000:0A:00.0, 0, Active\n"+
		"2025/06/13 14:00:00.000, GPU-00000000-0000-0000-0000-000000000000, 00000000:0C:00.0, 1, Not Active\n"+
		"2025/06/13 14:00:00.000, [N/A], [N/A], 2, [N/A]\n", Options{})

	var devices []string
	for _, row := range got.rows {
		device := row.Event("n", "r").Devices[0]
		devices = append(devices, device.GPUID+" "+show(device.Health))
	}
	assert.Equal(t, []string{
		"n/GPU-5fd4f087-86f3-7a43-b711-4771313afc50 throttled",
		"n/0000:0c:00.0 ok",
		"n/index-2 -",
	}, devices)
}

func TestProcessesKeepNoPathOrArgument(t *testing.T) {
	got := read("timestamp, gpu_bus_id, pid, process_name, used_gpu_memory [MiB]\n"+
		"2025/06/13 14:00:00.000, 00000000:01:00.0, 1, /opt/chrome --key=a/secret,b, 1 MiB\n"+
		`2025/06/13 14:00:00.001, 00000000:01:00.0, 2, C:\Program Files\NZXT CAM.exe, [N/A]`+"\n"+
		"2025/06/13 14:00:05.000, 00000000:01:00.0, 1, /opt/chrome, 2 MiB\n", Options{})

	var processes []string
	for _, row := range got.rows {
		measurement := row.Event("n", "r")
		assert.Empty(t, measurement.Devices)
		process := measurement.Processes[0]
		interval := row.Interval.Round(time.Second)
		processes = append(processes, fmt.Sprint(show(process.Workload), " ", show(process.MemoryUsed), " ", interval))
	}
	assert.Equal(t, []string{
		"process:n/chrome-1 1048576 5s",
		"process:n/NZXT CAM.exe-2 - 5s",
		"process:n/chrome-1 2097152 5s",
	}, processes)
}

func TestAShellLoopStampsOnlyItsFirstLine(t *testing.T) {
	options := Options{Columns: []string{"timestamp", "index", "utilization.gpu"}}
	got := read("1749823200, 0, 5\n1, 6\n1749823205, 0, 7\n1, 8\n", options)

	assert.Equal(t, []string{
		"06-13 14:00:00.000 index-0 5s 5 - -",
		"06-13 14:00:00.000 index-1 5s 6 - -",
		"06-13 14:00:05.000 index-0 5s 7 - -",
		"06-13 14:00:05.000 index-1 5s 8 - -",
	}, got.brief())
}
