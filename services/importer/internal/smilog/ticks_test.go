package smilog

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/gpuyard/gpuyard/internal/sheet"
)

var logStart = time.Date(2025, 6, 13, 14, 0, 0, 0, time.UTC)

// ticks writes a log with no GPU column, in which each GPU's utilisation is its index.
func ticks(gpus, count int) string {
	var log strings.Builder
	log.WriteString("timestamp, utilization.gpu [%], memory.used [MiB]\n")
	for tick := range count {
		for gpu := range gpus {
			at := logStart.Add(time.Duration(tick*1003+gpu) * time.Millisecond)
			fmt.Fprintf(&log, "%s, %d, %d\n", at.Format(sheet.SMILayout), gpu, 9+tick*tick*37%20000)
		}
	}
	return log.String()
}

func TestALostLineNeverShiftsRowsToAnotherGPU(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		gpus := rapid.IntRange(2, 8).Draw(t, "gpus")
		lines := strings.SplitAfter(ticks(gpus, 12), "\n")
		at := rapid.IntRange(1, gpus*11).Draw(t, "line")
		if rapid.Bool().Draw(t, "garbled") {
			lines[at] = "7 is all that is left\n"
		} else {
			lines = slices.Delete(lines, at, at+1)
		}

		got := read(strings.Join(lines, ""), Options{GPUs: gpus})

		require.NoError(t, got.err)
		assert.GreaterOrEqual(t, len(got.rows), gpus*11)
		for _, row := range got.rows {
			require.EqualValues(t, *row.UtilizationPercent, *row.Index, "line %d", row.Line)
		}
	})
}

func TestASlowGPUDoesNotSplitItsTick(t *testing.T) {
	log := strings.Replace(ticks(2, 9), "14:00:04.013", "14:00:04.613", 1)
	got := read(log, Options{GPUs: 2})
	assert.Equal(t, 18, got.Rows)
	assert.Empty(t, got.skips)
}

func TestATickMayStraddleASecond(t *testing.T) {
	inWholeSeconds := regexp.MustCompile(`\.\d{3},`).ReplaceAllString(ticks(4, 400), ",")
	got := read(inWholeSeconds, Options{GPUs: 4})

	require.Equal(t, 1600, got.Rows, got.skips)
	for _, row := range got.rows {
		require.EqualValues(t, *row.UtilizationPercent, *row.Index, "line %d", row.Line)
	}
}

// However a log is cut, each row read from the piece is the row of the whole log.
func TestACutLogNeverGivesAWrongRow(t *testing.T) {
	for log, options := range map[string]Options{
		ticks(3, 8):             {GPUs: 3},
		header + first + second: {},
		"timestamp, temperature.gpu, index\n2025/06/13 14:00:00.000, 9, 1\n2025/06/13 14:00:00.000, 100, 10\n":  {},
		"timestamp, index, temperature.gpu\n2025/06/13 14:00:00.000, 0, 10\n2025/06/13 14:00:01.000, 0, 101\n":  {},
		"timestamp, index, power.draw\n2025/06/13 14:00:00.000, 0, 43.00\n2025/06/13 14:00:01.000, 0, 433.78\n": {},
		"index, memory.used, timestamp\n0, 5, 2025/06/13 14:00:00.125\n0, 6, 2025/06/13 14:00:01.125\n":         {},
		"timestamp, index, memory.used, name\n1749823200, 0, 1, A10\n1749823200, 1, 1, A100\n":                  {},
	} {
		whole := map[int]Row{}
		for _, row := range read(log, options).rows {
			row.Interval = 0
			whole[row.Line] = row
		}
		require.Len(t, whole, strings.Count(log, "\n")-1, log)

		for cut := range len(log) {
			for _, row := range read(log[:cut], options).rows {
				row.Interval = 0
				require.Equal(t, whole[row.Line], row, "%q", log[:cut])
			}
		}
	}
}

func TestOverlappingPiecesGiveTheSameIDs(t *testing.T) {
	lines := strings.SplitAfter(ticks(4, 1200), "\n")
	ids := map[string]bool{}
	for _, row := range read(strings.Join(lines, ""), Options{GPUs: 4}).rows {
		ids[row.Event("n", "a").ID] = true
	}
	require.Len(t, ids, 4800)

	rapid.Check(t, func(t *rapid.T) {
		from := rapid.IntRange(1, 4700).Draw(t, "from")
		got := read(lines[0]+strings.Join(lines[from:from+50], ""), Options{GPUs: 4})
		require.GreaterOrEqual(t, len(got.rows), 47)
		for _, row := range got.rows {
			require.True(t, ids[row.Event("n", "b").ID], "line %d", row.Line)
		}
	})
}

func FuzzRead(f *testing.F) {
	f.Add(header+first+second, 0)
	f.Add(ticks(2, 3), 2)
	f.Add("timestamp;pid;name\n13.06.2025 14:00;7;\"a;b\"\n", 1)

	f.Fuzz(func(t *testing.T, log string, gpus int) {
		got := read(log, Options{GPUs: gpus})
		require.Len(t, got.rows, got.Rows)
		for _, row := range got.rows {
			require.NotEmpty(t, row.Identifier())
			require.NotEmpty(t, row.Event("n", "r").ID)
		}
	})
}

func BenchmarkRead(b *testing.B) {
	log := ticks(8, 10_000)
	for b.Loop() {
		_, err := Read(strings.NewReader(log), Options{GPUs: 8}, func(*Row) error { return nil }, func(Skip) {})
		require.NoError(b, err)
	}
	b.ReportMetric(float64(b.N)*80_000/b.Elapsed().Seconds(), "rows/s")
}
