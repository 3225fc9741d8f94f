package decide_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/libs/client/grants"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/admission/internal/decide"
)

func model(words string) option { return func(r *grants.Request) { r.Model = words } }
func named(name string) option  { return func(r *grants.Request) { r.Name = name } }

// addModels measures node a with an idle GPU of 24 GiB for each name.
func (s *scenario) addModels(names ...string) *events.Measurement {
	sizes := make([]int64, len(names))
	for i := range sizes {
		sizes[i] = 24
	}

	m := s.addNode("a", sizes...)
	for i := range names {
		m.Devices[i].Name = &names[i]
	}
	s.advance(time.Millisecond)
	return m
}

// lose makes one of a node's cards fall off the bus.
func (s *scenario) lose(node string, index int) {
	device := &s.nodes[node].Devices[index]
	device.Health = new(events.HealthLost)
	device.MemoryUsed = nil
	device.MemoryTotalBytes = nil
	s.advance(time.Millisecond)
}

func TestAModelIsMatchedByWholeWords(t *testing.T) {
	s := newScenario(t, decide.Settings{})
	s.addModels("NVIDIA A100-SXM4-40GB", "NVIDIA A100-SXM4-80GB", "NVIDIA A10", "NVIDIA GeForce RTX 4090")

	for words, want := range map[string]string{
		"a10":       "a/GPU-2",
		"80GB a100": "a/GPU-1",
		"A100-40gb": "a/GPU-0",
		" 4090 ":    "a/GPU-3",
	} {
		assert.Equal(t, []string{want}, s.get("a"+words, gib, model(words)).GPUIDs(), words)
	}

	absent := s.ask("b1", gib, wait, model("h100"))
	assert.Equal(t, grants.NeverFits, absent.Cause)
	assert.Contains(t, absent.Reason, "NVIDIA A10, NVIDIA GeForce RTX 4090")

	assert.Equal(t, grants.NeverFits, s.ask("b2", gib, wait, twoGPUs, model("a10")).Cause)
	assert.Contains(t, s.ask("b3", 24*gib, wait, model("a10")).Reason, `no room for 24 GiB of the model "a10"`)
}

func TestABadNameModelOrPriorityIsRefused(t *testing.T) {
	s := newScenario(t, decide.Settings{})
	s.addModels("NVIDIA A10")

	for _, bad := range []option{named("a\nb"), named(strings.Repeat("x", 257)), model("--"), priority(1 << 40), priority(-1 << 40)} {
		assert.Equal(t, grants.Invalid, s.ask("a1", gib, bad).Cause)
	}
}

func TestAJobKeepsItsNamePriorityAndModelWhenItMovesOrResumes(t *testing.T) {
	s := newScenario(t, decide.Settings{})
	s.addModels("NVIDIA A10", "Tesla T4", "NVIDIA A10")
	first := s.get("a1", gib, named("train"), priority(3), model("a10"))

	moveTo := func(gpu string) option {
		return func(r *grants.Request) {
			r.Workload = first.Workload
			r.MigrationID = "m"
			r.GPUIDs = []string{gpu}
		}
	}
	assert.Equal(t, grants.NeverFits, s.ask("a2", gib, moveTo("a/1")).Cause)
	assert.Equal(t, "a10", s.get("a3", gib, moveTo("a/2")).Model)

	s.advance(lease + time.Second)
	s.advance(time.Second)
	require.Equal(t, grants.Expired, s.renew("a1").Cause)
	assert.Equal(t, "a10", s.Renew(grants.Renewal{RequestID: "a1", Resume: first}, s.now).Grant.Model)

	for _, e := range s.takeEvents("a") {
		assert.Equal(t, "train", e.Name, e.Action)
		assert.EqualValues(t, 3, e.Priority, e.Action)
	}
}

func TestARenewalWarnsOfExcessUseAndOfAFailedCard(t *testing.T) {
	s := newScenario(t, decide.Settings{})
	s.addNode("a", 24, 24)
	s.get("a1", 4*gib)
	s.get("b1", 4*gib)
	assert.Empty(t, s.renew("a1").Warnings)

	s.addProcess("a", "a1", 8*gib)
	warnings := s.renew("a1").Warnings
	require.Len(t, warnings, 1)
	assert.Contains(t, warnings[0], "it has used 8 GiB, and was granted 4 GiB")

	s.addProcess("a", "a1", gib)
	s.lose("a", 1)
	assert.Equal(t, warnings, s.renew("a1").Warnings, "neither a little growth nor another job's card is news")
	assert.Equal(t, []string{"the job's GPU a/GPU-1 is lost"}, s.renew("b1").Warnings)
}

func TestAGrantNamesTheProcessThatKeepsIt(t *testing.T) {
	s := newScenario(t, decide.Settings{})
	s.addNode("a", 24)
	s.get("a1", 20*gib)
	keptBy := func() *grants.Process { return s.List(grants.Query{}, s.now).Grants[0].KeptBy }

	process := grants.Process{PID: 77, Name: "py\x1bthon" + strings.Repeat("3", 1000)}
	s.Renew(grants.Renewal{RequestID: "a1", KeptBy: &process}, s.now)
	s.restart()
	s.advance(time.Second)
	assert.Equal(t, &grants.Process{PID: 77, Name: "py thon33333333"}, keptBy())
	assert.Contains(t, s.ask("b1", 20*gib, wait).Reason, "holds 20 GiB for its process 77")

	s.renew("a1")
	assert.Nil(t, keptBy())
}

func TestAWaitNamesItsCauseFirst(t *testing.T) {
	s := newScenario(t, decide.Settings{})
	s.addNode("a", 24, 24, 24, 24, 24, 24, 24, 24, 24, 24)
	cause := func(id string, count int) string {
		d := s.ask(id, 20*gib, wait, func(r *grants.Request) { r.GPUCount = count })
		require.Equal(t, grants.Queued, d.State, d.Reason)
		s.release(id)

		first, _, _ := strings.Cut(d.Reason, ";")
		return first
	}

	s.get("z1", 20*gib)
	assert.Equal(t, "node a has no room for 20 GiB on each of 10 GPUs", cause("a1", 10))

	s.lose("a", 9)
	assert.Equal(t, "node a has too few GPUs in service for 20 GiB on each of 10 GPUs, and a/GPU-9 is closed: lost", cause("a2", 10))
	assert.Equal(t, "node a has no room for 20 GiB on each of 9 GPUs, and a/GPU-9 is closed: lost", cause("a3", 9))

	delete(s.nodes, "a")
	s.advance(time.Minute)
	assert.Equal(t, "node a has fallen silent: check that gpuyard producer runs there", cause("a4", 1))
}
