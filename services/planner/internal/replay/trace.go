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

const (
	maxRows     = 20_000_000
	maxPercent  = 10_000
	maxMiB      = 1 << 30
	maxSeconds  = 1e11
	longestStep = 24 * time.Hour
)

// Trace is recorded demand on an even grid of times.
type Trace struct {
	workloads []string // in order of first appearance
	rows      []row    // in order of time
	step      time.Duration
}

type row struct {
	seconds, percent float64
	bytes            int64
	workload, line   int32
}

// ReadTrace reads CSV with the columns time_s, workload, demand_percent and memory_mib.
// A workload with no row at some time is not running then.
func ReadTrace(r io.Reader) (*Trace, error) {
	table, err := openTable(r, "time_s", "workload", "demand_percent", "memory_mib")
	if err != nil {
		return nil, err
	}
	t, index := new(Trace), map[string]int32{}
	for {
		cells, err := table.next()
		if errors.Is(err, io.EOF) {
			return t, t.arrange()
		}
		if err == nil {
			err = t.add(table, cells, index)
		}
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", table.line, err)
		}
	}
}

func (t *Trace) add(table *table, cells []string, index map[string]int32) error {
	seconds, err1 := table.number("time_s", cells[0], "s", maxSeconds)
	percent, err2 := table.number("demand_percent", cells[2], "%", maxPercent)
	mib, err3 := table.number("memory_mib", cells[3], "MiB", maxMiB)
	switch err := cmp.Or(err1, err2, err3); {
	case err != nil:
		return err
	case cells[1] == "":
		return errors.New("workload is empty: name it")
	case len(t.rows) == maxRows:
		return fmt.Errorf("the trace has over %d rows: replay a part of it", maxRows)
	}
	i, known := index[cells[1]]
	if !known {
		name := strings.Clone(cells[1])
		i, t.workloads = int32(len(t.workloads)), append(t.workloads, name)
		index[name] = i
	}
	t.rows = append(t.rows, row{seconds, percent, int64(mib * (1 << 20)), i, int32(table.line)})
	return nil
}

// arrange sorts the rows, and finds the grid's step.
func (t *Trace) arrange() error {
	slices.SortStableFunc(t.rows, func(a, b row) int {
		return cmp.Or(cmp.Compare(a.seconds, b.seconds), cmp.Compare(a.workload, b.workload))
	})
	step := 0.0
	for i := 1; i < len(t.rows); i++ {
		a, b := t.rows[i-1], t.rows[i]
		gap := b.seconds - a.seconds
		step = cmp.Or(step, gap)
		if gap == 0 && a.workload == b.workload {
			return fmt.Errorf("line %d: workload %.80q already has a row for time_s %s, on line %d: keep one",
				b.line, t.workloads[b.workload], label(b.seconds), a.line)
		}
		if gap != 0 && math.Abs(gap-step) > step/100 {
			return fmt.Errorf("line %d: time_s goes from %s to %s, but its first step is %s: resample the trace to an even grid",
				b.line, label(a.seconds), label(b.seconds), label(step))
		}
	}
	if step == 0 {
		return errors.New("the trace needs rows for two or more values of time_s")
	}
	if step < 0.001 || step > longestStep.Seconds() {
		return fmt.Errorf("time_s advances by %s: give seconds, in steps from 0.001 to 86400", label(step))
	}
	t.step = time.Duration(math.Round(step*1000)) * time.Millisecond
	return nil
}

func label(seconds float64) string { return strconv.FormatFloat(seconds, 'f', -1, 64) }

// Frames lays the trace over equal GPUs, numbered from 0. Workload i starts on GPU i mod gpus.
// A frame is valid until the next.
func (t *Trace) Frames(gpus int, bytes int64) iter.Seq[*Frame] {
	return func(yield func(*Frame) bool) {
		f := &Frame{Time: time.Unix(0, 0), Step: t.step, GPUs: make([]GPU, gpus)}
		for i := range f.GPUs {
			f.GPUs[i] = GPU{ID: strconv.Itoa(i), Node: strconv.Itoa(i), Simulated: true, Bytes: bytes}
		}
		for rows := t.rows; len(rows) > 0; {
			at := rows[0].seconds
			f.Time, f.Label, f.Samples = f.Time.Add(t.step), label(at), f.Samples[:0]
			for ; len(rows) > 0 && rows[0].seconds == at; rows = rows[1:] {
				r := rows[0]
				f.Samples = append(f.Samples, Sample{t.workloads[r.workload], f.GPUs[int(r.workload)%gpus].ID, r.percent, r.bytes})
			}
			if !yield(f) {
				return
			}
		}
	}
}
