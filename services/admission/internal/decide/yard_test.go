package decide_test

import (
	"fmt"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/libs/client/grants"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/admission/internal/decide"
)

const (
	gib   = int64(1) << 30
	lease = 30 * time.Second
)

// yard is a book with a clock, and with nodes whose measurements a test can change.
type yard struct {
	*decide.State
	t        require.TestingT
	settings decide.Settings
	now      time.Time
	nodes    map[string]*events.Measurement
}

func newYard(t require.TestingT, settings decide.Settings) *yard {
	settings.Lease = lease
	y := &yard{t: t, settings: settings, now: time.Unix(1_800_000_000, 0), nodes: map[string]*events.Measurement{}}
	y.State = decide.NewState(settings, events.NewSource("test"), y.now.Add(-time.Hour))
	return y
}

// add measures a node with idle GPUs of these sizes in GiB, named <node>/GPU-<index>.
func (y *yard) add(node string, sizes ...int64) *events.Measurement {
	m := &events.Measurement{Node: node, Processes: []events.Process{}}
	for i, size := range sizes {
		m.Devices = append(m.Devices, events.Device{
			Vendor: events.VendorNVIDIA, DeviceIdentifier: fmt.Sprint("GPU-", i), GPUID: fmt.Sprint(node, "/GPU-", i), DeviceIndex: new(int64(i)),
			Health: new(events.HealthOK), MemoryTotalBytes: new(size * gib), MemoryUsed: new(events.Bytes(0)), ComputeUtilization: new(events.Percent(0)),
		})
	}
	y.nodes[node] = m
	y.pass(time.Millisecond)
	return m
}

// use puts a process on a node's first GPU. An empty request id leaves it outside grants.
func (y *yard) use(node, requestID string, bytes int64) {
	m := y.nodes[node]
	p := events.Process{GPUID: m.Devices[0].GPUID, MemoryUsed: new(events.Bytes(bytes)), Workload: new("process:eve/python")}
	if requestID != "" {
		p.GrantID = new(grants.ID(requestID))
	}
	m.Processes, m.Devices[0].MemoryUsed = append(m.Processes, p), new(*m.Devices[0].MemoryUsed+events.Bytes(bytes))
	y.pass(time.Millisecond)
}

func (y *yard) vacate(node string) {
	m := y.nodes[node]
	m.Processes, m.Devices[0].MemoryUsed = []events.Process{}, new(events.Bytes(0))
	y.pass(time.Millisecond)
}

// pass moves the clock on, has every node measure itself, and sweeps.
func (y *yard) pass(d time.Duration) {
	y.now = y.now.Add(d)
	for _, m := range y.nodes {
		tick := *m
		tick.TimeUnixUS, tick.Devices = y.now.UnixMicro(), append([]events.Device{}, m.Devices...)
		y.Observe(&tick, y.now)
	}
	y.Sweep(y.now)
}

// restart begins a new book from the entries, as a new leader does.
func (y *yard) restart() {
	old := y.State
	y.State = decide.NewState(y.settings, events.NewSource("test"), y.now)
	for _, name := range old.Nodes() {
		entry, _ := old.Entry(name)
		y.Load(name, *entry, y.now)
	}
}

// request is for node a. The user is the first letter of the id.
func request(id string, bytes int64, options ...func(*grants.Request)) grants.Request {
	r := grants.Request{RequestID: id, UserName: id[:1], Workload: "run:" + id[:1] + "/" + id, Node: "a", Bytes: bytes}
	for _, option := range options {
		option(&r)
	}
	return r
}

func wait(r *grants.Request)     { r.Wait = true }
func anywhere(r *grants.Request) { r.Node = "" }
func whole(r *grants.Request)    { r.Whole = true }
func two(r *grants.Request)      { r.GPUCount = 2 }

func (y *yard) ask(id string, bytes int64, options ...func(*grants.Request)) grants.Decision {
	y.now = y.now.Add(time.Microsecond)
	return y.Acquire(request(id, bytes, options...), y.now)
}

func (y *yard) get(id string, bytes int64, options ...func(*grants.Request)) *grants.Grant {
	d := y.ask(id, bytes, options...)
	require.Equal(y.t, grants.Granted, d.State, "%s: %s", id, d.Reason)
	return d.Grant
}

func (y *yard) release(id string) grants.Decision {
	return y.Release(grants.Release{RequestID: id}, y.now)
}

func (y *yard) renew(id string) grants.Decision { return y.Renew(grants.Renewal{RequestID: id}, y.now) }

func (y *yard) room() grants.Room {
	return y.List(grants.Query{Node: "a", Rooms: true}, y.now).Rooms[0]
}

func (y *yard) free() int64 { return *y.room().FreeBytes }

// told takes a node's events, as a publisher does.
func (y *yard) told(node string) (told []*events.Grant) {
	entry, _ := y.Entry(node)
	told = append(told, entry.Unpublished...)
	var ids []string
	for _, e := range told {
		ids = append(ids, e.ID)
	}
	y.Published(node, ids)
	return told
}

func (y *yard) actions(node string) (actions []string) {
	for _, e := range y.told(node) {
		actions = append(actions, e.Action)
	}
	return actions
}
