package decide_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/gpuyard/gpuyard/libs/client/grants"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/libs/schedule"
	"github.com/gpuyard/gpuyard/services/admission/internal/decide"
)

func TestFreeMemory(t *testing.T) {
	y := newYard(t, decide.Settings{HeadroomBytes: gib})
	y.add("a", 24)
	assert.Equal(t, 23*gib, y.free(), "less headroom")
	y.use("a", "", 3*gib)
	assert.Equal(t, 20*gib, y.free(), "less use outside grants")
	y.get("a1", 6*gib)
	assert.Equal(t, 14*gib, y.free(), "less a grant that is not used yet")
	y.use("a", "a1", 4*gib)
	assert.Equal(t, 14*gib, y.free(), "use within a grant counts once")
	y.use("a", "a1", 4*gib)
	assert.Equal(t, 12*gib, y.free(), "use above a grant counts in full")

	d := y.ask("b1", 12*gib+1)
	assert.Equal(t, grants.NoRoom, d.Cause)
	assert.Contains(t, d.Reason, "a/GPU-0 has 12 GiB free of 24 GiB (run:a/a1 holds 8 GiB, process:eve/python uses 3 GiB outside any grant)")
	y.release("a1")
	assert.Equal(t, 12*gib, y.free(), "what a released job still holds is not free")
	y.get("b1", 12*gib)
}

func TestClosedGPUsGrantNothing(t *testing.T) {
	for want, change := range map[string]func(*events.Measurement){
		"its memory is unknown": func(m *events.Measurement) { m.Devices[0].MemoryUsed = nil },
		"faulty":                func(m *events.Measurement) { m.Devices[0].Health = new(events.HealthFaulty) },
		"lost": func(m *events.Measurement) {
			m.Devices[0].Health, m.Devices[0].MemoryTotalBytes = new(events.HealthLost), nil
		},
		"given to k8s:ml/chat": func(m *events.Measurement) {
			m.Devices[0].Allocations = []events.Allocation{{Workload: "k8s:ml/chat", Source: "kubernetes"}}
		},
		"given to slurm:lab/7": func(m *events.Measurement) {
			m.Devices[0].Allocations = []events.Allocation{{Workload: "slurm:lab/7", Source: "slurm"}}
		},
		"given to k8s:ml/seen": func(m *events.Measurement) {
			m.Processes = []events.Process{{GPUID: "a/GPU-0", Workload: new("k8s:ml/seen")}}
		},
	} {
		y := newYard(t, decide.Settings{})
		change(y.add("a", 24))
		y.pass(time.Second)
		d := y.ask("a1", gib)
		assert.Equal(t, grants.NoRoom, d.Cause, want)
		assert.Contains(t, d.Reason, want)
		assert.Nil(t, d.GPUs[0].FreeBytes)
	}
}

func TestOnlyLiveMeasurementsCount(t *testing.T) {
	y := newYard(t, decide.Settings{})
	m := *y.add("a", 24)
	y.now = y.now.Add(16 * time.Second)
	imported, future := m, m
	imported.TimeUnixUS, imported.Imported = y.now.UnixMicro(), true
	future.TimeUnixUS = y.now.Add(time.Hour).UnixMicro()
	y.Observe(&imported, y.now)
	y.Observe(&future, y.now)
	assert.Contains(t, y.ask("a1", gib).Reason, "last measured 16s ago")
	y.pass(time.Second)
	y.get("a1", gib)
}

func TestNeverFitsIsRefusedEvenToAWaiter(t *testing.T) {
	y := newYard(t, decide.Settings{HeadroomBytes: gib, UserCapBytes: 70 * gib})
	y.add("a", 24, 24)
	y.add("sim", 64).Simulated = true
	y.add("blind", 64).Devices[0].MemoryTotalBytes = nil
	y.pass(time.Second)
	on := func(node string) func(*grants.Request) { return func(r *grants.Request) { r.Node = node } }
	for want, d := range map[string]grants.Decision{
		"the largest gives 23 GiB":            y.ask("a1", 23*gib+1, wait),
		"the fleet has 3 usable":              y.ask("a2", 30*gib, wait, anywhere),
		"on each of 3 GPUs can never fit":     y.ask("a3", gib, wait, func(r *grants.Request) { r.GPUCount = 3 }),
		"more than the cap of 70 GiB":         y.ask("a4", 36*gib, wait, two),
		"no measurement has come from node b": y.ask("a5", gib, wait, on("b")),
		"only simulated GPUs":                 y.ask("a6", gib, wait, on("sim")),
		"unknown memory is never granted":     y.ask("a7", gib, wait, on("blind")),
		"no usable GPU for some of a/GPU-9":   y.ask("a8", gib, wait, func(r *grants.Request) { r.GPUIDs = []string{"a/GPU-9"} }),
	} {
		assert.Equal(t, grants.NeverFits, d.Cause, want)
		assert.Contains(t, d.Reason, want)
	}
	assert.NotContains(t, y.Nodes(), "b", "a mistyped name gets no entry")
	assert.True(t, y.get("a9", 30*gib, anywhere, func(r *grants.Request) { r.AllowSimulated = true }).Simulated)

	y.restart()
	y.now = y.now.Add(time.Minute)
	assert.Equal(t, grants.Queued, y.ask("b1", gib, wait).State, "a node that was once measured may come back")
}

func TestSpreadCountsGrantsJustMade(t *testing.T) {
	y := newYard(t, decide.Settings{})
	m := y.add("a", 80, 24, 24)
	m.Devices[0].ComputeUtilization, m.Devices[1].ComputeUtilization = new(events.Percent(90)), new(events.Percent(10))
	y.pass(time.Second)
	var chosen []string
	for i := range 3 {
		chosen = append(chosen, y.get(fmt.Sprint("a", i), gib).GPUIDs()...)
	}
	assert.Equal(t, []string{"a/GPU-2", "a/GPU-1", "a/GPU-2"}, chosen)
}

func TestSearchAgreesWithTryingEveryGPU(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		pack, need := rapid.Bool().Draw(t, "pack"), rapid.Int64Range(1, 8).Draw(t, "need")
		y := newYard(t, decide.Settings{Pack: pack})
		scores, least := map[string]int64{}, int64(1000)
		for n := range rapid.IntRange(1, 6).Draw(t, "nodes") {
			m := y.add(fmt.Sprint("n", n), rapid.SliceOfN(rapid.Int64Range(1, 8), 1, 4).Draw(t, "sizes")...)
			for i, d := range m.Devices {
				load, size := rapid.Int64Range(0, 3).Draw(t, "load"), *d.MemoryTotalBytes/gib
				m.Devices[i].ComputeUtilization = new(events.Percent(load))
				if scores[d.GPUID] = 10*load - size; pack {
					scores[d.GPUID] = 10*size + load
				}
				if size >= need {
					least = min(least, scores[d.GPUID])
				}
			}
		}
		y.pass(time.Second)
		if d := y.ask("a1", need*gib, anywhere); least == 1000 {
			require.Equal(t, grants.NeverFits, d.Cause)
		} else {
			require.Equal(t, least, scores[d.Grant.GPUs[0].GPUID])
		}
	})
}

func TestSeveralAndWholeGPUs(t *testing.T) {
	y := newYard(t, decide.Settings{})
	y.add("a", 24, 24, 24)
	y.add("b", 80)
	y.use("a", "", 2*gib)
	g := y.get("a1", 0, whole, two, anywhere)
	assert.Equal(t, []string{"a/GPU-1", "a/GPU-2"}, g.GPUIDs(), "one node, and not the GPU that somebody uses")
	assert.Equal(t, 24*gib, g.Bytes)
	assert.Equal(t, g, y.get("a1", 0, whole, two, anywhere))
	assert.Equal(t, grants.NoRoom, y.ask("b1", 1, two).Cause)
	assert.Equal(t, grants.NoRoom, y.ask("b2", 0, whole).Cause)
}

func TestMIGSlicesAreGrantedInPlaceOfTheirGPU(t *testing.T) {
	y := newYard(t, decide.Settings{})
	m := y.add("a", 80, 10, 10)
	m.Devices[1].ParentGPUID, m.Devices[2].ParentGPUID = new("a/GPU-0"), new("a/GPU-0")
	y.pass(time.Second)
	assert.Equal(t, grants.NeverFits, y.ask("a1", 11*gib).Cause)
	assert.Equal(t, grants.NeverFits, y.ask("a2", gib, two).Cause)
	assert.Equal(t, []string{"a/GPU-1"}, y.get("a3", 10*gib).GPUIDs())
	y.Drain(grants.DrainRequest{GPU: "a/0", UserName: "ops"}, y.now)
	assert.Contains(t, y.ask("a4", gib).Reason, "its GPU is drained by ops")
}

func TestScheduleIsVerifiedAndBound(t *testing.T) {
	y := newYard(t, decide.Settings{Pack: true})
	y.add("a", 80, 24)
	p, err := schedule.Compose(schedule.Plan{FixedBytes: gib, ConsumerAdditionalPeakBytes: 2 * gib})
	require.NoError(t, err)
	with := func(r schedule.Record) func(*grants.Request) { return func(q *grants.Request) { q.Schedule = &r } }
	g := y.get("a1", 0, with(p.Record()))
	_, err = schedule.Verify(*g.Schedule)
	require.NoError(t, err)
	assert.Equal(t, []any{"a1", int64(1), g.GrantID, 3 * gib}, []any{*g.Schedule.AttemptID, *g.Schedule.DeviceOrdinal, *g.Schedule.GrantID, *g.Schedule.GrantBytes})
	y.release("a1")
	for _, e := range y.told("a") {
		assert.Equal(t, g.Schedule, e.Schedule, e.Action)
	}

	shrunk := p.Record()
	shrunk.CompletePeakBytes = gib
	assert.Contains(t, y.ask("a2", 0, with(shrunk)).Reason, "complete_peak_bytes is")
	assert.Contains(t, y.ask("a3", 0, with(*g.Schedule)).Reason, "cannot change its grant or device")
	assert.Contains(t, y.ask("a4", gib, with(p.Record())).Reason, "above the")
}

func TestMalformedRequestsAreRefusedByName(t *testing.T) {
	y := newYard(t, decide.Settings{})
	y.add("a", 24)
	y.get("a0", 2*gib)
	for want, change := range map[string]func(*grants.Request){
		"request_id is missing":  func(r *grants.Request) { r.RequestID = "" },
		"request_id is in use":   func(r *grants.Request) { r.RequestID = "a0" },
		"bytes is -1":            func(r *grants.Request) { r.Bytes = -1 },
		"bytes is 4611686018427": func(r *grants.Request) { r.Bytes = 1 << 62 },
		"gpu_count is -2":        func(r *grants.Request) { r.GPUCount = -2 },
		"lease_ms is 5":          func(r *grants.Request) { r.LeaseMS = 5 },
		"no control characters":  func(r *grants.Request) { r.UserName = "a\x1b[2J" },
		"the limit is 256":       func(r *grants.Request) { r.Workload = strings.Repeat("w", 257) },
		"a grant covers one":     func(r *grants.Request) { r.GPUIDs = []string{"b/GPU-0"} },
		"twice":                  func(r *grants.Request) { r.GPUIDs = []string{"a/GPU-0", "a/GPU-0"} },
	} {
		d := y.ask("a1", gib, change)
		assert.Equal(t, grants.Invalid, d.Cause, want)
		assert.Contains(t, d.Reason, want)
	}
}

func TestAFullEntryRefusesAndStillFitsInAMessage(t *testing.T) {
	for name, stages := range map[string]int{"plain": 0, "long schedules": 100} {
		var plan schedule.Plan
		for i := range stages {
			plan.Producers = append(plan.Producers, schedule.Producer{ID: fmt.Sprint(strings.Repeat("<", 40), i), Scope: strings.Repeat(`"`, 20)})
		}
		p, err := schedule.Compose(plan)
		require.NoError(t, err)
		y := newYard(t, decide.Settings{})
		y.add("a", 100)
		accepted := 0
		for ; ; accepted++ {
			d := y.ask(fmt.Sprint("a", accepted), gib, wait, func(r *grants.Request) {
				if stages > 0 {
					r.Schedule, r.Workload = new(p.Record()), strings.Repeat("&", 256)
				}
			})
			if d.Cause == grants.OverLimit {
				break
			}
			entry, _ := y.Entry("a")
			if stages > 0 || accepted%100 == 99 {
				body, err := json.Marshal(entry)
				require.NoError(t, err)
				require.Less(t, len(body), events.MaxSize, name)
			}
			y.told("a")
		}
		if assert.Positive(t, accepted, name); stages == 0 {
			assert.Equal(t, 100+500, accepted, "100 grants and a full queue")
		}
	}
}

func TestListingComesInPages(t *testing.T) {
	y := newYard(t, decide.Settings{})
	for i := range 60 {
		y.add(fmt.Sprint("n", i), 1, 1, 1, 1, 1, 1, 1, 1)
	}
	seen, pages := map[string]bool{}, 0
	for q := (grants.Query{Rooms: true}); pages == 0 || q.From != ""; pages++ {
		page := y.List(q, y.now)
		for _, room := range page.Rooms {
			require.False(t, seen[room.GPUID])
			seen[room.GPUID] = true
		}
		q.From = page.Next
	}
	assert.Len(t, seen, 480)
	assert.Equal(t, 3, pages)
}
