package analytics

import (
	"math"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/query"
	"github.com/gpuyard/gpuyard/internal/render"
	"github.com/gpuyard/gpuyard/internal/testkit"
	"github.com/gpuyard/gpuyard/libs/events"
)

func TestMain(m *testing.M) { testkit.Main(m) }

const gib = 1 << 30

// start is 10:00 UTC on the day of every case.
var start = time.Date(2026, 3, 2, 10, 0, 0, 0, time.UTC)

func minute(n int) time.Time { return start.Add(time.Duration(n) * time.Minute) }

func minutes(from, to int) query.ReportOptions {
	return query.ReportOptions{Since: minute(from), Until: minute(to)}
}

func by(grouping string, o query.ReportOptions) query.ReportOptions {
	o.By = grouping
	return o
}

var source = events.NewSource("test")

// tick builds one node's measurement, which stands for the minute before it.
type tick struct{ *events.Measurement }

func newTick(node string, at time.Time) tick {
	return tick{Measurement: &events.Measurement{Envelope: source.Next(events.TypeMeasurement, at), Node: node}}
}

// known turns a negative reading into an unknown one.
func known[T ~int64 | ~float64](value T) *T {
	if value < 0 {
		return nil
	}
	return &value
}

// gpu adds an 80 GiB device that draws 300 W, allocated to the given workloads.
func (t tick) gpu(name, model string, percent float64, usedGiB int64, allocatedTo ...string) *events.Device {
	d := events.Device{
		Vendor:             events.VendorNVIDIA,
		DeviceIdentifier:   name,
		GPUID:              t.Node + "/" + name,
		Name:               &model,
		IntervalMS:         new(int64(60_000)),
		Health:             new(events.HealthOK),
		ComputeUtilization: known(events.Percent(percent)),
		MemoryUsed:         known(events.Bytes(usedGiB * gib)),
		MemoryTotalBytes:   new(int64(80 * gib)),
		PowerWatts:         new(300.0),
		TemperatureCelsius: new(60.0),
		Allocations:        []events.Allocation{},
	}
	for _, workload := range allocatedTo {
		d.Allocations = append(d.Allocations, events.Allocation{Workload: workload, Source: "kubernetes"})
	}
	t.Devices = append(t.Devices, d)
	return &t.Devices[len(t.Devices)-1]
}

// process adds a process on one of the tick's GPUs. A negative reading is unknown.
func (t tick) process(gpu, workload, user, program string, percent float64, usedGiB int64) {
	t.Processes = append(t.Processes, events.Process{
		Vendor:             events.VendorNVIDIA,
		DeviceIdentifier:   gpu,
		GPUID:              t.Node + "/" + gpu,
		ProcessID:          int64(len(t.Processes) + 1),
		Workload:           &workload,
		UserName:           &user,
		Program:            &program,
		ComputeUtilization: known(events.Percent(percent)),
		MemoryUsed:         known(events.Bytes(usedGiB * gib)),
	})
}

// everyMinute returns a node's ticks from one minute up to another.
func everyMinute(node string, from, to int, fill func(t tick, minute int)) (ticks []events.Event) {
	for m := from; m < to; m++ {
		t := newTick(node, minute(m))
		fill(t, m)
		ticks = append(ticks, t.Measurement)
	}
	return ticks
}

func grant(action string, at time.Time, gpuID, workload string, sizeGiB int64) *events.Grant {
	node, _, _ := strings.Cut(gpuID, "/")
	return &events.Grant{
		Envelope:   source.Next(events.TypeGrant, at),
		Node:       node,
		Action:     action,
		GrantID:    workload,
		GPUIDs:     []string{gpuID},
		GPUCount:   1,
		GrantBytes: sizeGiB * gib,
		Workload:   workload,
		UserName:   "dee",
	}
}

func fault(at time.Time, gpuID string, kind events.FaultKind, class events.FaultClass, code int64) *events.Fault {
	node, _, _ := strings.Cut(gpuID, "/")
	return &events.Fault{
		Envelope: source.Next(events.TypeFault, at),
		Node:     node,
		GPUID:    &gpuID,
		Kind:     kind,
		Class:    class,
		Code:     known(code),
	}
}

// twoHours is a fleet from 10:00 to 12:00.
//
//	n1/a  H100  train has it, and uses 80% and 40 GiB.
//	n1/b  H100  notebook has it and 10 GiB; it uses 60% from 10:20 to 10:40, and otherwise nothing.
//	n1/c  A10   x (30%) and y (10%) share it until 11:00; Xorg is always there.
//	n1/d  A10   held has a grant of 20 GiB from 10:30 to 11:30, and never starts a process.
//	n2/e  A100  vllm has it and 72 GiB, and does nothing. The node is silent from 10:25 to 11:30. The GPU
//	            throttles from 11:30 to 11:40, and is lost from 11:50, which ends the pod.
//	s1/f  H100  is simulated, and fully used by a workload that is also named train.
func twoHours() []events.Event {
	return slices.Concat(
		everyMinute("n1", 0, 120, fillN1),
		everyMinute("n2", 0, 25, fillN2),
		everyMinute("n2", 90, 120, fillN2),
		everyMinute("s1", 0, 120, func(t tick, _ int) {
			t.Simulated = true
			t.gpu("f", "NVIDIA H100", 100, 8)
			t.process("f", "pod:ml/train", "ana", "python", 100, 8)
		}),
		[]events.Event{
			grant(events.GrantGranted, minute(30), "n1/d", "run:dee/held", 20),
			grant(events.GrantReleased, minute(90), "n1/d", "run:dee/held", 20),
			fault(minute(110).Add(-time.Second), "n2/e", events.FaultXID, events.ClassHardware, 79),
			fault(minute(110), "n2/e", events.FaultLost, events.ClassHardware, -1),
			fault(minute(5), "n1/a", events.FaultXID, events.ClassApplication, 13),
		})
}

func fillN1(t tick, m int) {
	t.Workloads = []events.Workload{{Workload: "pod:ml/train", Labels: map[string]string{"team": "vision"}}}
	t.gpu("a", "NVIDIA H100", 80, 40, "pod:ml/train")
	t.process("a", "pod:ml/train", "ana", "python", 80, 40)

	busy := 0.0
	if m >= 20 && m < 40 {
		busy = 60
	}
	t.gpu("b", "NVIDIA H100", busy, 10, "pod:ml/notebook")
	t.process("b", "pod:ml/notebook", "bo", "python", busy, 10)

	t.process("c", "process:root/Xorg", "root", "Xorg", 0, 1)
	if m < 60 {
		t.gpu("c", "NVIDIA A10", 40, 7)
		t.process("c", "process:cy/x", "cy", "x", 30, 4)
		t.process("c", "process:cy/y", "cy", "y", 10, 2)
	} else {
		t.gpu("c", "NVIDIA A10", 0, 1)
	}

	t.gpu("d", "NVIDIA A10", 0, 0)
}

func fillN2(t tick, m int) {
	if m >= 110 {
		lost := t.gpu("e", "NVIDIA A100-SXM4-80GB", -1, -1)
		lost.Health = new(events.HealthLost)
		lost.PowerWatts = nil
		lost.TemperatureCelsius = nil
		return
	}

	d := t.gpu("e", "NVIDIA A100-SXM4-80GB", 0, 72, "pod:serve/vllm")
	t.process("e", "pod:serve/vllm", "eve", "python", 0, 72)
	if m >= 90 && m < 100 {
		d.Health = new(events.HealthThrottled)
	}
}

func open(t testing.TB, url string) *query.DB {
	db, err := query.Open(t.Context(), url, 0)
	require.NoError(t, err)
	t.Cleanup(db.Close)
	return db
}

// report runs a report, and returns the named columns, or all, of each row.
func report(t testing.TB, db *query.DB, name string, o query.ReportOptions, columns ...string) []string {
	t.Helper()
	table, err := db.Report(t.Context(), name, o)
	require.NoError(t, err)
	return lines(table, columns...)
}

func rows(t testing.TB, db *query.DB, sql string, args ...any) []string {
	t.Helper()
	table, err := db.Table(t.Context(), sql, args...)
	require.NoError(t, err)
	return lines(table)
}

// lines writes each row as the named columns, or all, with a space between.
func lines(table render.Table, columns ...string) (lines []string) {
	if len(columns) == 0 {
		columns = table.Columns
	}
	for _, row := range table.Rows {
		var cells []string
		for _, column := range columns {
			cells = append(cells, brief(column, row[slices.Index(table.Columns, column)]))
		}
		lines = append(lines, strings.Join(cells, " "))
	}
	return lines
}

// brief writes numbers to three decimals, bytes as GiB, and times of the cases' day as a clock.
func brief(column string, c render.Cell) string {
	number, err := strconv.ParseFloat(c.Value, 64)
	switch {
	case c.Kind == render.KindNull:
		return "-"
	case c.Kind != render.KindNumber || err != nil:
		return strings.TrimSuffix(strings.TrimPrefix(c.Value, "2026-03-02T"), ":00Z")
	case strings.HasSuffix(column, "_bytes"):
		number /= gib
	}

	// The small addition keeps a sum that ends in 5 from rounding two ways.
	return strconv.FormatFloat(math.Round(number*1000+1e-4)/1000+0, 'f', -1, 64)
}
