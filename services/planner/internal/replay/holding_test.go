package replay

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/services/planner/internal/decide"
)

const gib = 1 << 30

func newConsolidation() *Simulation {
	settings := decide.Defaults()
	settings.Consolidate = true
	return New(settings, false)
}

// consolidate replays a trace over GPUs of 80 GiB, two to a node.
func consolidate(t *testing.T, text string, gpus int) Result {
	trace, err := ReadTrace(strings.NewReader(text))
	require.NoError(t, err)

	s := newConsolidation()
	for frame := range trace.Frames(gpus, 2, 80*gib) {
		s.Step(frame)
	}
	return s.Result
}

func TestAGPUIsFreedTenMinutesAfterItsLastPause(t *testing.T) {
	text := header
	for i := range 40 {
		text += fmt.Sprintf("%d,a,10,1024\n%[1]d,b,10,1024\n", 60*i)
	}
	result := consolidate(t, text, 4)

	// b leaves after 10 samples, and is paused in the next. The other node is empty from the start.
	assert.Equal(t, Needs{
		GPUsMean:       4,
		GPUsHeldMean:   (40 + 21 + 10 + 10) / 40.0,
		NodesMean:      2,
		NodesFreedMean: 30 / 40.0,
		GPUsHeldPeak:   1,
		NodesHeldPeak:  1,
	}, result.Needs())
	assert.InDelta(t, (19+30+30)/60.0, result.FreedHours[""], 1e-9)
}

func TestThePeakCountsABusyStart(t *testing.T) {
	text := header
	for i := range 500 {
		percent := 5
		if i < 60 {
			percent = 90
		}
		text += fmt.Sprintf("%d,a,%d,1024\n%[1]d,b,%[2]d,1024\n%[1]d,c,%[2]d,1024\n", 60*i, percent)
	}

	result := consolidate(t, text, 4)
	assert.Equal(t, 1, result.Holdings[499].GPUsHeld)
	assert.Equal(t, 3, result.Needs().GPUsHeldPeak)
}

func TestAnArrivalAvoidsAGPUThatConsolidationHasFilled(t *testing.T) {
	text := header
	for i := range 40 {
		text += fmt.Sprintf("%d,a,5,10240\n%[1]d,b,5,30720\n", 60*i)
		if i >= 30 {
			text += fmt.Sprintf("%d,late,5,61440\n", 60*i) // It starts beside a, where b is by now.
		}
	}

	result := consolidate(t, text, 2)
	assert.Zero(t, result.OverCapacity)
	assert.Equal(t, 1, result.Holdings[29].GPUsHeld)
	assert.Equal(t, 2, result.Holdings[30].GPUsHeld)
}

func TestASparseHistoryWithNoProcessesIsConsolidated(t *testing.T) {
	s := newConsolidation()
	r := Recording{Play: s.Step, Consolidating: true}
	for i := range 24 {
		end := time.Unix(int64(300*i), 0)
		for _, id := range []string{"0", "1"} {
			r.AddGPU(end, time.Minute, GPU{ID: id, Bytes: 80 * gib}, 10, gib)
		}
	}
	r.Flush()

	// Of 24 samples, 10 come before the move, one has the pause, and two are the first ten minutes.
	assert.Equal(t, 1, s.Moves)
	assert.InDelta(t, 11*5/60.0, s.FreedHours[""], 1e-9)
}

func TestAllRecordedUseIsGivenToWorkloads(t *testing.T) {
	assert.Equal(t, []Sample{
		{Workload: "a", Home: "0", Percent: 16, Bytes: 330},
		{Workload: "b", Home: "0", Percent: 2, Bytes: 110},
		{Workload: "gpu:2", Home: "2", Percent: 50},
	}, attribute([]Sample{
		{Home: "0", Percent: 8, Bytes: 40},
		{Workload: "Xorg", Home: "0", Bytes: 4},
		{Workload: "a", Home: "0", Percent: 10, Bytes: 300},
		{Workload: "b", Home: "0", Bytes: 100},
		{Home: "1", Percent: 1, Bytes: 40},
		{Workload: "Xorg", Home: "1", Bytes: 4},
		{Home: "2", Percent: 50},
	}))
}
