package fleet_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/gpuyard/gpuyard/internal/fleet"
	"github.com/gpuyard/gpuyard/libs/events"
)

func TestANodeIsEmptiedFromTheActionOnWhileItHasNoWork(t *testing.T) {
	now := time.Unix(1_800_000_000, 0)
	f := fleet.New()
	measure := func(processes ...events.Process) *fleet.Node {
		now = now.Add(time.Second)
		return f.Apply(&events.Measurement{
			Envelope:  events.Envelope{TimeUnixUS: now.UnixMicro()},
			Node:      "a",
			Devices:   []events.Device{{GPUID: "a/0"}, {GPUID: "a/1"}},
			Processes: append([]events.Process{}, processes...),
		}, now)
	}
	act := func(kind events.ActionKind, outcome events.ActionOutcome, gpuID *string) {
		f.Apply(&events.Action{Node: "a", GPUID: gpuID, Kind: kind, Outcome: outcome}, now)
	}
	// emptied lists the node, and then its two GPUs.
	emptied := func(n *fleet.Node) []bool { return []bool{n.Emptied, n.GPUs[0].Emptied, n.GPUs[1].Emptied} }

	act(events.ActionEmptied, events.OutcomeDryRun, nil)
	act(events.ActionEmptied, events.OutcomeDone, new("a/1"))
	assert.Equal(t, []bool{false, false, true}, emptied(measure()), "a dry run changes nothing")

	act(events.ActionEmptied, events.OutcomeDone, nil)
	act("a later kind", events.OutcomeDone, nil)
	assert.Equal(t, []bool{true, true, true}, emptied(f.Node("a")))
	assert.Equal(t, []bool{false, false, true}, emptied(measure(events.Process{GPUID: "a/0"})))

	now = now.AddDate(0, 1, 0)
	f.Forget(now)
	assert.Equal(t, []bool{true, true, true}, emptied(measure()), "it was switched off for a month")

	act(events.ActionReused, events.OutcomeDone, nil)
	assert.Equal(t, []bool{false, false, true}, emptied(f.Node("a")))
	act(events.ActionReused, events.OutcomeDone, new("a/1"))
	assert.Equal(t, []bool{false, false, false}, emptied(f.Node("a")))
}
