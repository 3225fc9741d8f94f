package planner_test

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/testkit"
	"github.com/gpuyard/gpuyard/internal/testkit/fakenvml"
)

// startTightJobs overloads the first GPU, and leaves the second too little memory for a single move.
// It returns the two jobs that can move.
func (n *node) startTightJobs(quietFlags ...string) (busy, quiet job) {
	n.startJobAs(jobShape{gpu: 0, gib: 35, percent: 50})
	n.startJobAs(jobShape{gpu: 1, gib: 35, percent: 5})
	busy = n.startJobAs(jobShape{gpu: 0, gib: 20, percent: 50}, "--movable")
	quiet = n.startJobAs(jobShape{gpu: 1, gib: 20, percent: 5}, append(quietFlags, "--movable")...)

	// A planner that saw only some of them would make a single move.
	testkit.AwaitValue(n, int64(4), n.database, `SELECT count(DISTINCT workload) FROM gpuyard.trends`)
	return busy, quiet
}

// awaitOutcomes waits until the moves have ended so, in alphabetical order and with spaces between.
func (n *node) awaitOutcomes(want string) {
	n.Helper()
	testkit.AwaitValue(n, want, n.database, `SELECT coalesce(string_agg(step, ' ' ORDER BY step), '')
		FROM gpuyard.migrations WHERE step IN ('done', 'failed', 'expired')`)
}

func TestASwapFinishesThoughThePlannerIsKilledInTheMiddle(t *testing.T) {
	n := newNode(t)
	busy, quiet := n.startTightJobs()

	// Without the file "go", each job stays in the middle of its half.
	busy.remove("go")
	quiet.remove("go")
	planner := n.startPlanner()
	busy.awaitFile("stopping")
	quiet.awaitFile("stopping")
	planner.Kill()
	n.awaitGrants(3, 3)

	// One half ends with no planner, and the other under the next.
	busy.touch("go")
	n.awaitGrants(2, 3)
	n.startPlanner()
	n.awaitOutcomes("done")
	quiet.touch("go")
	n.awaitOutcomes("done done")
	n.awaitGrants(2, 2)

	for gpu, j := range []job{quiet, busy} {
		starts := j.awaitStarts(2)
		assert.Equal(t, fakenvml.UUID(gpu), starts[1].gpu)
		assert.Equal(t, j.awaitFile("checkpoint"), strconv.Itoa(starts[1].step))
		assert.False(t, starts[0].running())
		assert.True(t, starts[1].running())
	}
}

func TestASwapThatHalfFailsLeavesBothJobsRunning(t *testing.T) {
	n := newNode(t)
	busy, quiet := n.startTightJobs("--probation", "1m")
	quiet.touch("broken-" + fakenvml.UUID(0))

	// The quiet job fails only once the busy one has begun its half, which would otherwise be withdrawn.
	quiet.remove("go")
	n.startPlanner()
	moved := busy.awaitStarts(2)[1]
	quiet.touch("go")

	back := quiet.awaitStarts(2)[1]
	n.awaitOutcomes("done failed")
	n.awaitGrants(1, 3)
	for _, start := range []jobStart{moved, back} {
		require.Equal(t, fakenvml.UUID(1), start.gpu)
		assert.True(t, start.running())
	}
}
