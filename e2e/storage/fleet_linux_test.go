package storage

import (
	"bytes"
	"fmt"
	"iter"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/vmihailenco/msgpack/v5"

	"github.com/gpuyard/gpuyard/internal/sim"
	"github.com/gpuyard/gpuyard/internal/testkit"
	"github.com/gpuyard/gpuyard/libs/events"
)

func TestMain(m *testing.M) { testkit.Main(m) }

const (
	interval = 5 * time.Second
	day      = 24 * time.Hour
)

// closedDay is the start of a day that packing takes.
var closedDay = time.Now().Truncate(day).Add(-2 * day)

// A recording is some hours of a small fleet, from which the benchmarks make the fleets that they need.
type recording struct {
	b      *testing.B
	bodies [][]byte // of each node in turn, tick after tick
	nodes  int
	ticks  int
}

func newRecording(b *testing.B) recording {
	r := recording{b: b}
	if path := os.Getenv("GPUYARD_BENCH_EVENTS"); path != "" {
		r.bodies = readBodies(b, path)
	} else {
		r.bodies = simulateBodies(b)
	}

	for r.nodes = 1; r.decode(r.nodes).Node != r.decode(0).Node; {
		r.nodes++
	}
	r.ticks = len(r.bodies) / r.nodes
	return r
}

func readBodies(b *testing.B, path string) (bodies [][]byte) {
	content, err := os.ReadFile(path)
	require.NoError(b, err)

	reader := bytes.NewReader(content)
	for decoder := msgpack.NewDecoder(reader); reader.Len() > 0; {
		body, err := decoder.DecodeRaw()
		require.NoError(b, err)
		bodies = append(bodies, body)
	}
	return bodies
}

func simulateBodies(b *testing.B) (bodies [][]byte) {
	fleet := sim.NewFleet(sim.FleetConfig{Nodes: 8, GPUs: 8})
	for at := closedDay; at.Before(closedDay.Add(6 * time.Hour)); at = at.Add(interval) {
		for _, e := range fleet.Tick(at, interval) {
			if e.Head().Type == events.TypeMeasurement {
				body, err := events.Marshal(e)
				require.NoError(b, err)
				bodies = append(bodies, body)
			}
		}
	}
	return bodies
}

func (r recording) decode(index int) *events.Measurement {
	e, err := events.Unmarshal(r.bodies[index], "")
	require.NoError(r.b, err)
	return e.(*events.Measurement)
}

// measurement returns a new event with what a node measured at a tick. Both numbers wrap around. It keeps its distance
// from the start of its interval, and nodes beyond the recording's get names of their own.
func (r recording) measurement(node, tick int, at time.Time) *events.Measurement {
	m := r.decode(tick%r.ticks*r.nodes + node%r.nodes)
	m.ID = events.NewID()
	m.TimeUnixUS = at.UnixMicro() + m.TimeUnixUS%interval.Microseconds()
	if node >= r.nodes {
		rename(m, fmt.Sprint(m.Node, "-", node/r.nodes))
	}
	return m
}

func rename(m *events.Measurement, name string) {
	for i := range m.Devices {
		m.Devices[i].GPUID = name + strings.TrimPrefix(m.Devices[i].GPUID, m.Node)
	}
	for i := range m.Processes {
		m.Processes[i].GPUID = name + strings.TrimPrefix(m.Processes[i].GPUID, m.Node)
	}
	m.Node = name
	m.Source = "producer/" + name
}

type measurements = iter.Seq[*events.Measurement]

// fleet returns some nodes' measurements over some ticks of closedDay. Each copy of the recording begins at another
// of its ticks.
func (r recording) fleet(nodes, ticks int) measurements {
	const ticksBetweenCopies = 27
	return func(yield func(*events.Measurement) bool) {
		for tick := range ticks {
			at := closedDay.Add(time.Duration(tick) * interval)
			for node := range nodes {
				if !yield(r.measurement(node, tick+node/r.nodes*ticksBetweenCopies, at)) {
					return
				}
			}
		}
	}
}

func (r recording) whole() measurements { return r.fleet(r.nodes, r.ticks) }

// monthStart is the start of the 30 days that end with today.
var monthStart = closedDay.Add(-27 * day)

// month returns measurements from monthStart to now: at every tick of one day, and otherwise every ten minutes.
func (r recording) month(fullDay time.Time) measurements {
	const sparse = 10 * time.Minute
	end := time.Now().Add(-time.Hour)

	return func(yield func(*events.Measurement) bool) {
		step := sparse
		for at := monthStart; at.Before(end); at = at.Add(step) {
			step = sparse
			if at.Truncate(day).Equal(fullDay) {
				step = interval
			}

			for node := range r.nodes {
				m := r.measurement(node, int(at.Sub(monthStart)/interval), at)
				for i := range m.Devices {
					m.Devices[i].IntervalMS = new(step.Milliseconds())
				}
				if !yield(m) {
					return
				}
			}
		}
	}
}

// reshaped returns what a function makes of each measurement.
func reshaped(all measurements, reshape func(*events.Measurement) []*events.Measurement) measurements {
	return func(yield func(*events.Measurement) bool) {
		for m := range all {
			for _, made := range reshape(m) {
				if !yield(made) {
					return
				}
			}
		}
	}
}
