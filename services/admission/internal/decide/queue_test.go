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
	s := newScenario(t, decide.Settings{})
	s.addNode("a", 11)
	s.get("z0", 6*gib)

	waiting := []string{"a1", "a2", "a3", "b1", "b2", "c1"}
	for _, id := range waiting {
		s.ask(id, 6*gib, wait)
	}
	assert.Equal(t, 3, s.ask("c1", 6*gib, wait).Position)

	served := []string{"z0"}
	for len(waiting) > 0 {
		s.release(served[len(served)-1])
		s.restart()
		s.advance(time.Second)

		// The last waiter asks first, which must gain it nothing.
		for _, id := range slices.Backward(slices.Clone(waiting)) {
			if s.ask(id, 6*gib, wait).State == grants.Granted {
				served = append(served, id)
				waiting = slices.DeleteFunc(waiting, func(w string) bool { return w == id })
			}
		}
	}
	assert.Equal(t, []string{"z0", "a1", "b1", "c1", "a2", "b2", "a3"}, served)
}

func TestALargeJobHoldsBackOnlyTheGPUThatItNeeds(t *testing.T) {
	s := newScenario(t, decide.Settings{})
	s.addNode("a", 24, 8)
	s.get("a1", 10*gib)
	s.addProcess("a", "a1", 10*gib)

	require.Equal(t, grants.Queued, s.ask("b1", 20*gib, wait).State)
	assert.Equal(t, []string{"a/GPU-1"}, s.get("c1", 8*gib).GPUIDs())
	assert.Contains(t, s.ask("d1", gib, wait).Reason, "kept for the 1 request(s) ahead")

	s.release("a1")
	assert.Equal(t, grants.Queued, s.ask("d1", gib, wait).State, "the measurement still shows the job that ended")

	s.endProcesses("a")
	s.get("d1", gib, wait)
	s.get("b1", 20*gib, wait)
}

func TestAWaiterThatGrantsCannotHelpHoldsNobodyUp(t *testing.T) {
	s := newScenario(t, decide.Settings{})
	s.addNode("a", 24)
	s.addProcess("a", "", 10*gib)
	require.Equal(t, grants.Queued, s.ask("a1", 20*gib, wait).State)
	s.get("b1", 4*gib)
	s.get("c1", 4*gib)
}

func TestASilentWaiterIsPassedAndThenDropped(t *testing.T) {
	s := newScenario(t, decide.Settings{})
	s.addNode("a", 11)
	s.get("a1", 6*gib)
	s.ask("b1", 6*gib, wait)
	s.release("a1")
	require.Equal(t, 2, s.ask("c1", 6*gib, wait).Position)

	s.advance(7 * time.Second)
	s.get("c1", 6*gib, wait)
	s.release("c1")

	s.takeEvents("a")
	s.advance(time.Minute)
	assert.Equal(t, []string{"refused"}, s.takeActions("a"))
	s.get("b1", 6*gib, wait)
}

func TestCapMakesAUserWaitAndLetsOthersPass(t *testing.T) {
	s := newScenario(t, decide.Settings{UserCapBytes: 10 * gib})
	s.addNode("a", 24)
	s.addNode("b", 80)

	assert.Equal(t, "b", s.get("a1", 8*gib, anywhere).Node)
	assert.Contains(t, s.ask("a2", 4*gib, wait).Reason, "would pass the cap of 10 GiB")
	s.get("b1", 10*gib)

	s.get("a3", 8*gib, func(r *grants.Request) { r.MigrationID = "m" })
	s.release("a3")

	s.release("a1")
	s.get("a2", 4*gib, wait)
}

func TestCancel(t *testing.T) {
	s := newScenario(t, decide.Settings{})
	s.addNode("a", 11)
	s.get("a1", 6*gib)
	s.ask("b1", 6*gib, wait)
	cancel := func(id, user string, force bool) grants.Cause {
		return s.Cancel(grants.Cancel{GrantID: grants.ID(id)[:8], UserName: user}, force, s.now).Cause
	}

	assert.Equal(t, grants.NotHolder, cancel("b1", "a", false))
	assert.Equal(t, grants.NotHolder, cancel("a1", "a", false), "it is running")
	assert.Equal(t, grants.Unknown, cancel("c1", "a", true))

	assert.Equal(t, grants.Cancelled, cancel("b1", "b", false))
	assert.Equal(t, grants.Cancelled, cancel("a1", "ops", true))

	assert.Equal(t, grants.Cancelled, s.ask("b1", 6*gib, wait).Cause)
	assert.Contains(t, s.renew("a1").Reason, "cancelled by ops")
	assert.Equal(t, []string{"granted", "queued", "refused", "released"}, s.takeActions("a"))
}

// Small jobs keep coming from many users, the large job's own among them. Only the queue can free a GPU for it.
func TestALargeJobIsNeverStarved(t *testing.T) {
	type job struct {
		grants.Request
		endsAt int // a step; 0 until the job is granted
	}

	rapid.Check(t, func(t *rapid.T) {
		s := newScenario(t, decide.Settings{Pack: rapid.Bool().Draw(t, "pack")})
		s.addNode("a", 8, 8)
		s.addNode("b", 8, 4)

		large := request("a-large", 8*gib, wait)
		large.GPUCount = rapid.IntRange(1, 2).Draw(t, "count")
		large.Whole = rapid.Bool().Draw(t, "whole")
		large.Node = rapid.SampledFrom([]string{"a", ""}).Draw(t, "node")

		var jobs []*job
		for step := range 60 {
			// The small jobs get a head start of five steps.
			s.advance(time.Second)
			if step >= 5 && s.Acquire(large, s.now).State == grants.Granted {
				return
			}

			for i := 0; i < 3 && len(jobs) < 16; i++ {
				id := fmt.Sprint(rapid.StringMatching("[a-f]").Draw(t, "user"), step, "-", i)
				small := request(id, rapid.Int64Range(1, 4).Draw(t, "size")*gib, wait)
				small.Node = rapid.SampledFrom([]string{"a", "b", ""}).Draw(t, "node")
				jobs = append(jobs, &job{Request: small})
			}

			// Each job that waits asks again, and each whose time is up releases its grant.
			var remaining []*job
			for _, j := range jobs {
				if j.endsAt == 0 && s.Acquire(j.Request, s.now).State == grants.Granted {
					j.endsAt = step + rapid.IntRange(2, 5).Draw(t, "runs for")
				}
				finished := j.endsAt != 0 && j.endsAt <= step
				if !finished || s.release(j.RequestID).Cause != grants.Released {
					remaining = append(remaining, j)
				}
			}
			jobs = remaining

			for _, name := range s.Nodes() {
				s.takeEvents(name)
			}
		}
		t.Fatal("the large job is still waiting")
	})
}

func priority(p int64) option { return func(r *grants.Request) { r.Priority = p } }

// serveInTurn releases z0, and then each waiter as it is served. It returns the order, for a node that takes one at a time.
func (s *scenario) serveInTurn(waiting map[string]int64, afterEach func(served int)) (served []string) {
	s.release("z0")
	for len(waiting) > 0 {
		next := s.List(grants.Query{}, s.now).Waiters[0].Workload[len("run:a/"):]
		s.get(next, 6*gib, wait, priority(waiting[next]))
		delete(waiting, next)
		served = append(served, next)

		afterEach(len(served))
		s.release(next)
	}
	return served
}

func TestPriorityOrdersOnlyAUsersOwnJobs(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		users := rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "c"}), 1, 12).Draw(t, "users")
		priorities := rapid.SliceOfN(rapid.Int64Range(-2, 2), len(users), len(users)).Draw(t, "priorities")

		// Half of the jobs wait from the start, and one more comes each time that one is served.
		serve := func(priorities []int64) []string {
			s := newScenario(t, decide.Settings{})
			s.addNode("a", 11)
			s.get("z0", 6*gib)

			waiting := map[string]int64{}
			asked := 0
			askUntil := func(count int) {
				for ; asked < min(count, len(users)); asked++ {
					id := fmt.Sprintf("%s%02d", users[asked], asked)
					waiting[id] = priorities[asked]
					s.ask(id, 6*gib, wait, priority(priorities[asked]))
				}
			}
			first := (len(users) + 1) / 2
			askUntil(first)

			return s.serveInTurn(waiting, func(served int) {
				askUntil(first + served)
				requireOwnOrder(t, s.List(grants.Query{}, s.now).Waiters)
			})
		}

		plain := serve(make([]int64, len(users)))
		for i, id := range serve(priorities) {
			require.Equal(t, plain[i][:1], id[:1], "the user of turn %d", i)
		}
	})
}

// requireOwnOrder checks that each user's waiters stand by priority, and then as they were asked.
func requireOwnOrder(t require.TestingT, waiters []grants.Grant) {
	last := map[string]grants.Grant{}
	for _, waiter := range waiters {
		if before, found := last[waiter.UserName]; found {
			require.GreaterOrEqual(t, before.Priority, waiter.Priority)
			require.True(t, before.Priority > waiter.Priority || before.AskedUnixUS < waiter.AskedUnixUS)
		}
		last[waiter.UserName] = waiter
	}
}
