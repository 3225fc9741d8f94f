package decide_test

import (
	"fmt"
	"slices"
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

// scenario is a State with a clock, and with nodes whose measurements a test can change.
type scenario struct {
	*decide.State
	t        require.TestingT
	settings decide.Settings
	now      time.Time
	nodes    map[string]*events.Measurement // what each node reports whenever time passes
}

// newScenario begins with a State that is an hour old, and so waits for no node's first measurement.
func newScenario(t require.TestingT, settings decide.Settings) *scenario {
	settings.Lease = lease
	now := time.Unix(1_800_000_000, 0)
	return &scenario{
		State:    decide.NewState(settings, events.NewSource("test"), now.Add(-time.Hour)),
		t:        t,
		settings: settings,
		now:      now,
		nodes:    map[string]*events.Measurement{},
	}
}

// addNode measures a node with idle GPUs of these sizes in GiB, named <node>/GPU-<index>.
func (s *scenario) addNode(node string, sizes ...int64) *events.Measurement {
	m := &events.Measurement{Node: node, Processes: []events.Process{}}
	for i, size := range sizes {
		m.Devices = append(m.Devices, events.Device{
			Vendor:             events.VendorNVIDIA,
			DeviceIdentifier:   fmt.Sprint("GPU-", i),
			GPUID:              fmt.Sprint(node, "/GPU-", i),
			DeviceIndex:        new(int64(i)),
			Health:             new(events.HealthOK),
			MemoryTotalBytes:   new(size * gib),
			MemoryUsed:         new(events.Bytes(0)),
			ComputeUtilization: new(events.Percent(0)),
		})
	}

	s.nodes[node] = m
	s.advance(time.Millisecond)
	return m
}

// addProcess puts a process on a node's first GPU. An empty request id leaves it outside grants.
func (s *scenario) addProcess(node, requestID string, bytes int64) {
	m := s.nodes[node]
	device := &m.Devices[0]
	process := events.Process{
		GPUID:      device.GPUID,
		MemoryUsed: new(events.Bytes(bytes)),
		Workload:   new("process:eve/python"),
	}
	if requestID != "" {
		process.GrantID = new(grants.ID(requestID))
	}

	m.Processes = append(m.Processes, process)
	device.MemoryUsed = new(*device.MemoryUsed + events.Bytes(bytes))
	s.advance(time.Millisecond)
}

// endProcesses removes all that addProcess has put on a node.
func (s *scenario) endProcesses(node string) {
	m := s.nodes[node]
	m.Processes = []events.Process{}
	m.Devices[0].MemoryUsed = new(events.Bytes(0))
	s.advance(time.Millisecond)
}

// advance moves the clock on, has every node measure itself, and sweeps.
func (s *scenario) advance(d time.Duration) {
	s.now = s.now.Add(d)
	for _, template := range s.nodes {
		m := *template
		m.TimeUnixUS = s.now.UnixMicro()
		m.Devices = slices.Clone(template.Devices)
		s.Observe(&m, s.now)
	}
	s.Sweep(s.now)
}

// restart begins a new State from the entries, as a new leader does.
func (s *scenario) restart() {
	old := s.State
	s.State = decide.NewState(s.settings, events.NewSource("test"), s.now)
	for _, name := range old.Nodes() {
		entry, _ := old.Entry(name)
		s.Load(name, *entry, s.now)
	}
}

// option changes a request.
type option = func(*grants.Request)

// request is for node a. The user is the first letter of the id.
func request(id string, bytes int64, options ...option) grants.Request {
	user := id[:1]
	r := grants.Request{
		RequestID: id,
		UserName:  user,
		Workload:  "run:" + user + "/" + id,
		Node:      "a",
		Bytes:     bytes,
	}
	for _, change := range options {
		change(&r)
	}
	return r
}

func wait(r *grants.Request)     { r.Wait = true }
func anywhere(r *grants.Request) { r.Node = "" }
func whole(r *grants.Request)    { r.Whole = true }
func twoGPUs(r *grants.Request)  { r.GPUCount = 2 }

// ask sends a request, a little later than the one before.
func (s *scenario) ask(id string, bytes int64, options ...option) grants.Decision {
	s.now = s.now.Add(time.Microsecond)
	return s.Acquire(request(id, bytes, options...), s.now)
}

// get sends a request that must be granted.
func (s *scenario) get(id string, bytes int64, options ...option) *grants.Grant {
	d := s.ask(id, bytes, options...)
	require.Equal(s.t, grants.Granted, d.State, "%s: %s", id, d.Reason)
	return d.Grant
}

func (s *scenario) release(id string) grants.Decision {
	return s.Release(grants.Release{RequestID: id}, s.now)
}

func (s *scenario) renew(id string) grants.Decision {
	return s.Renew(grants.Renewal{RequestID: id}, s.now)
}

// room describes node a's first GPU.
func (s *scenario) room() grants.Room {
	return s.List(grants.Query{Node: "a", Rooms: true}, s.now).Rooms[0]
}

func (s *scenario) free() int64 { return *s.room().FreeBytes }

// takeEvents returns a node's events and marks them as published.
func (s *scenario) takeEvents(node string) []*events.Grant {
	entry, _ := s.Entry(node)
	taken := slices.Clone(entry.Unpublished)

	var ids []string
	for _, e := range taken {
		ids = append(ids, e.ID)
	}
	s.Published(node, ids)
	return taken
}

// takeActions is takeEvents for a test that needs only their actions.
func (s *scenario) takeActions(node string) (actions []string) {
	for _, e := range s.takeEvents(node) {
		actions = append(actions, e.Action)
	}
	return actions
}
