package replay

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"iter"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
)

// The limits of a trace.
const (
	maxRows    = 20_000_000
	maxPercent = 10_000
	maxMiB     = 1 << 30
	maxSeconds = 1e11
	minStep    = time.Millisecond
	maxStep    = 24 * time.Hour
)

// The positions of a row's cells, in the order that ReadTrace names the columns.
const (
	timeCell = iota
	workloadCell
	demandCell
	memoryCell
)

// Trace is recorded demand on an even grid of times.
type Trace struct {
	workloads []string // in order of first appearance
	rows      []row    // in order of time
	step      time.Duration
}

// row is one workload at one time.
type row struct {
	seconds  float64
	percent  float64
	bytes    int64
	workload int32 // an index into Trace.workloads
	line     int32 // in the file
}

// ReadTrace reads CSV with the columns time_s, workload, demand_percent and memory_mib.
// A workload with no row at some time is not running then.
func ReadTrace(r io.Reader) (*Trace, error) {
	table, err := openTable(r, "time_s", "workload", "demand_percent", "memory_mib")
	if err != nil {
		return nil, err
	}

	t := new(Trace)
	workloadIndex := map[string]int32{}
	for {
		cells, err := table.next()
		if errors.Is(err, io.EOF) {
			return t, t.sortAndFindStep()
		}
		if err == nil {
			err = t.addRow(table, cells, workloadIndex)
		}
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", table.line, err)
		}
	}
}

func (t *Trace) addRow(table *table, cells []string, workloadIndex map[string]int32) error {
	seconds, timeErr := table.number("time_s", cells[timeCell], "s", maxSeconds)
	percent, demandErr := table.number("demand_percent", cells[demandCell], "%", maxPercent)
	mib, memoryErr := table.number("memory_mib", cells[memoryCell], "MiB", maxMiB)
	if err := cmp.Or(timeErr, demandErr, memoryErr); err != nil {
		return err
	}

	name := cells[workloadCell]
	if name == "" {
		return errors.New("workload is empty: name it")
	}
	if len(t.rows) == maxRows {
		return fmt.Errorf("the trace has over %d rows: replay a part of it", maxRows)
	}

	workload, known := workloadIndex[name]
	if !known {
		name = strings.Clone(name) // The cell would keep its whole line in memory.
		workload = int32(len(t.workloads))
		workloadIndex[name] = workload
		t.workloads = append(t.workloads, name)
	}

	t.rows = append(t.rows, row{
		seconds:  seconds,
		percent:  percent,
		bytes:    int64(mib * (1 << 20)),
		workload: workload,
		line:     int32(table.line),
	})
	return nil
}

// sortAndFindStep sorts the rows, and takes the first gap in time as the step. Every other gap must be within 1% of it.
func (t *Trace) sortAndFindStep() error {
	slices.SortStableFunc(t.rows, func(a, b row) int {
		return cmp.Or(cmp.Compare(a.seconds, b.seconds), cmp.Compare(a.workload, b.workload))
	})

	step := 0.0
	for i := 1; i < len(t.rows); i++ {
		previous := t.rows[i-1]
		current := t.rows[i]
		gap := current.seconds - previous.seconds
		step = cmp.Or(step, gap)

		if gap == 0 && previous.workload == current.workload {
			return fmt.Errorf("line %d: workload %.80q already has a row for time_s %s, on line %d: keep one",
				current.line, t.workloads[current.workload], formatNumber(current.seconds), previous.line)
		}
		if gap != 0 && math.Abs(gap-step) > step/100 {
			return fmt.Errorf("line %d: time_s goes from %s to %s, but its first step is %s: resample the trace to an even grid",
				current.line, formatNumber(previous.seconds), formatNumber(current.seconds), formatNumber(step))
		}
	}

	if step == 0 {
		return errors.New("the trace needs rows for two or more values of time_s")
	}
	if step < minStep.Seconds() || step > maxStep.Seconds() {
		return fmt.Errorf("time_s advances by %s: give seconds, in steps from 0.001 to 86400", formatNumber(step))
	}
	t.step = time.Duration(math.Round(step*1000)) * time.Millisecond
	return nil
}

// formatNumber writes a number in full, with no exponent.
func formatNumber(value float64) string { return strconv.FormatFloat(value, 'f', -1, 64) }

// Frames lays the trace over equal GPUs, numbered from 0, with gpusPerNode on each node in turn.
// Workload i starts on GPU i mod gpus. A frame is valid until the next.
func (t *Trace) Frames(gpus, gpusPerNode int, bytes int64) iter.Seq[*Frame] {
	return func(yield func(*Frame) bool) {
		frame := &Frame{Time: time.Unix(0, 0), Step: t.step, GPUs: make([]GPU, gpus)}
		for i := range frame.GPUs {
			frame.GPUs[i] = GPU{ID: strconv.Itoa(i), Node: strconv.Itoa(i / gpusPerNode), Simulated: true, Bytes: bytes}
		}

		rows := t.rows
		for len(rows) > 0 {
			seconds := rows[0].seconds
			frame.Time = frame.Time.Add(t.step)
			frame.Label = formatNumber(seconds)
			frame.Samples = frame.Samples[:0]

			for len(rows) > 0 && rows[0].seconds == seconds {
				r := rows[0]
				rows = rows[1:]
				frame.Samples = append(frame.Samples, Sample{
					Workload: t.workloads[r.workload],
					Home:     frame.GPUs[int(r.workload)%gpus].ID,
					Percent:  r.percent,
					Bytes:    r.bytes,
				})
			}

			if !yield(frame) {
				return
			}
		}
	}
}
