package decide_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/admission/internal/decide"
)

// act reports an action of the planner on one of a node's GPUs, or with nil on the whole node.
func (s *scenario) act(kind events.ActionKind, node string, gpuID *string) {
	s.Observe(&events.Action{Node: node, GPUID: gpuID, Kind: kind, Outcome: events.OutcomeDone}, s.now)
}

func TestEmptiedGPUsAreFilledLastAndEmptiedNodesAfterThem(t *testing.T) {
	for _, pack := range []bool{false, true} {
		s := newScenario(t, decide.Settings{Pack: pack})
		s.addNode("a", 24)
		s.addNode("b", 24, 24)
		s.addNode("c", 24, 24)
		s.addNode("d", 80)
		s.addProcess("d", "", 32*gib)
		s.act(events.ActionEmptied, "a", nil)
		s.act(events.ActionEmptied, "b", nil)
		s.act(events.ActionEmptied, "c", new("c/GPU-0"))

		var order []string
		for i := range 7 {
			order = append(order, s.get(fmt.Sprint("u", i), 20*gib, anywhere).GPUs[0].GPUID)
		}
		assert.ElementsMatch(t, []string{"c/GPU-1", "d/GPU-0", "d/GPU-0"}, order[:3])
		assert.Equal(t, []string{"c/GPU-0", "a/GPU-0", "b/GPU-0", "b/GPU-1"}, order[3:])
	}
}

func TestAGrantTakesAnEmptiedGPUBackBeforeThePlannerSaysSo(t *testing.T) {
	s := newScenario(t, decide.Settings{})
	s.addNode("a", 24, 24)
	s.act(events.ActionEmptied, "a", nil)

	assert.Equal(t, "a/GPU-0", s.get("a1", gib).GPUs[0].GPUID)
	assert.Equal(t, "a/GPU-0", s.get("a2", gib).GPUs[0].GPUID, "the other one stays empty")

	s.act(events.ActionReused, "a", nil)
	assert.Equal(t, "a/GPU-1", s.get("a3", gib).GPUs[0].GPUID, "jobs spread out again")
}

func TestAJobOfTwoGPUsTakesAsFewEmptiedOnesAsItCan(t *testing.T) {
	s := newScenario(t, decide.Settings{})
	s.addNode("a", 80, 80)
	s.addNode("b", 24, 24)
	for node, gpuIDs := range map[string][]string{"a": {"a/GPU-0", "a/GPU-1"}, "b": {"b/GPU-0"}} {
		for _, gpuID := range gpuIDs {
			s.act(events.ActionEmptied, node, &gpuID)
		}
	}

	assert.Equal(t, "b", s.get("a1", gib, anywhere, twoGPUs).Node)
}
