package decide_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/gpuyard/gpuyard/libs/client/grants"
	"github.com/gpuyard/gpuyard/services/admission/internal/decide"
)

func TestWaitersTakeTurnsByUserAcrossARestart(t *testing.T) {
	y := newYard(t, decide.Settings{})
	y.add("a", 11)
	y.get("z0", 6*gib)
	waiting := []string{"a1", "a2", "a3", "b1", "b2", "c1"}
	for _, id := range waiting {
		y.ask(id, 6*gib, wait)
	}
	assert.Equal(t, 3, y.ask("c1", 6*gib, wait).Position)
	served := []string{"z0"}
	for len(waiting) > 0 {
		y.release(served[len(served)-1])
		y.restart()
		y.pass(time.Second)
		for _, id := range slices.Backward(slices.Clone(waiting)) { // asking first gains nothing
			if y.ask(id, 6*gib, wait).State == grants.Granted {
				served, waiting = append(served, id), slices.DeleteFunc(waiting, func(w string) bool { return w == id })
			}
		}
	}
	assert.Equal(t, []string{"z0", "a1", "b1", "c1", "a2", "b2", "a3"}, served)
}

func TestALargeJobHoldsBackOnlyTheGPUThatItNeeds(t *testing.T) {
	y := newYard(t, decide.Settings{})
	y.add("a", 24, 8)
	y.get("a1", 10*gib)
	y.use("a", "a1", 10*gib)
	require.Equal(t, grants.Queued, y.ask("b1", 20*gib, wait).State)
	assert.Equal(t, []string{"a/GPU-1"}, y.get("c1", 8*gib).GPUIDs())
	assert.Contains(t, y.ask("d1", gib, wait).Reason, "kept for the 1 request(s) ahead")
	y.release("a1")
	assert.Equal(t, grants.Queued, y.ask("d1", gib, wait).State, "the measurement still shows the job that ended")
	y.vacate("a")
	y.get("d1", gib, wait)
	y.get("b1", 20*gib, wait)
}

func TestAWaiterThatGrantsCannotHelpHoldsNobodyUp(t *testing.T) {
	y := newYard(t, decide.Settings{})
	y.add("a", 24)
	y.use("a", "", 10*gib)
	require.Equal(t, grants.Queued, y.ask("a1", 20*gib, wait).State)
	y.get("b1", 4*gib)
	y.get("c1", 4*gib)
}

func TestASilentWaiterIsPassedAndThenDropped(t *testing.T) {
	y := newYard(t, decide.Settings{})
	y.add("a", 11)
	y.get("a1", 6*gib)
	y.ask("b1", 6*gib, wait)
	y.release("a1")
	require.Equal(t, 2, y.ask("c1", 6*gib, wait).Position)
	y.pass(7 * time.Second)
	y.get("c1", 6*gib, wait)
	y.release("c1")
	y.told("a")
	y.pass(time.Minute)
	assert.Equal(t, []string{"refused"}, y.actions("a"))
	y.get("b1", 6*gib, wait)
}

func TestCapMakesAUserWaitAndLetsOthersPass(t *testing.T) {
	y := newYard(t, decide.Settings{UserCapBytes: 10 * gib})
	y.add("a", 24)
	y.add("b", 80)
	assert.Equal(t, "b", y.get("a1", 8*gib, anywhere).Node)
	assert.Contains(t, y.ask("a2", 4*gib, wait).Reason, "would pass the cap of 10 GiB")
	y.get("b1", 10*gib)
	y.get("a3", 8*gib, func(r *grants.Request) { r.MigrationID = "m" })
	y.release("a3")
	y.release("a1")
	y.get("a2", 4*gib, wait)
}

func TestCancel(t *testing.T) {
	y := newYard(t, decide.Settings{})
	y.add("a", 11)
	y.get("a1", 6*gib)
	y.ask("b1", 6*gib, wait)
	cancel := func(id, user string, force bool) grants.Cause {
		return y.Cancel(grants.Cancel{GrantID: grants.ID(id)[:8], UserName: user}, force, y.now).Cause
	}
	assert.Equal(t, grants.NotHolder, cancel("b1", "a", false))
	assert.Equal(t, grants.NotHolder, cancel("a1", "a", false), "it is running")
	assert.Equal(t, grants.Unknown, cancel("c1", "a", true))
	assert.Equal(t, grants.Cancelled, cancel("b1", "b", false))
	assert.Equal(t, grants.Cancelled, cancel("a1", "ops", true))
	assert.Equal(t, grants.Cancelled, y.ask("b1", 6*gib, wait).Cause)
	assert.Contains(t, y.renew("a1").Reason, "cancelled by ops")
	assert.Equal(t, []string{"granted", "queued", "refused", "released"}, y.actions("a"))
}

// A stream of small jobs from many users, the large job's own among them, never lets the GPUs fall idle by itself.
func TestALargeJobIsNeverStarved(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		y := newYard(t, decide.Settings{Pack: rapid.Bool().Draw(t, "pack")})
		y.add("a", 8, 8)
		y.add("b", 8, 4)
		type job struct {
			grants.Request
			endsAt int
		}
		var jobs []*job
		where := rapid.SampledFrom([]string{"a", "b", ""})
		large := request("a-large", 8*gib, wait, func(r *grants.Request) {
			r.GPUCount, r.Whole = rapid.IntRange(1, 2).Draw(t, "count"), rapid.Bool().Draw(t, "whole")
			r.Node = rapid.SampledFrom([]string{"a", ""}).Draw(t, "node")
		})
		for step := range 60 {
			y.pass(time.Second)
			if step >= 5 && y.Acquire(large, y.now).State == grants.Granted {
				return
			}
			for i := 0; i < 3 && len(jobs) < 16; i++ {
				id := fmt.Sprint(rapid.StringMatching("[a-f]").Draw(t, "user"), step, "-", i)
				r := request(id, rapid.Int64Range(1, 4).Draw(t, "size")*gib, wait)
				r.Node = where.Draw(t, "node")
				jobs = append(jobs, &job{Request: r})
			}
			jobs = slices.DeleteFunc(jobs, func(j *job) bool {
				if j.endsAt == 0 && y.Acquire(j.Request, y.now).State == grants.Granted {
					j.endsAt = step + rapid.IntRange(2, 5).Draw(t, "runs for")
				}
				return j.endsAt != 0 && j.endsAt <= step && y.release(j.RequestID).Cause == grants.Released
			})
			for _, name := range y.Nodes() {
				y.told(name)
			}
		}
		t.Fatal("the large job is still waiting")
	})
}
