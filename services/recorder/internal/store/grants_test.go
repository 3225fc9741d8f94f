package store

import (
	"crypto/rand"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"pgregory.net/rapid"

	"github.com/gpuyard/gpuyard/internal/testkit"
	"github.com/gpuyard/gpuyard/libs/events"
)

func step(id, action string, minute int) *events.Grant {
	return &events.Grant{
		Envelope: source.Next(events.TypeGrant, noon.Add(time.Duration(minute)*time.Minute)),
		Node:     "a",
		Action:   action,
		GrantID:  id,
		GPUIDs:   []string{"a/GPU-0"},
		Workload: "run:u/" + id,
	}
}

// spansOf returns a grant's allocations, in minutes after noon.
func spansOf(t *testing.T, s *Store, id string) []string {
	return pooledValue[[]string](t, s, `SELECT ARRAY(
		SELECT concat(round(extract(epoch FROM started_at - $2) / 60), '-', round(extract(epoch FROM ended_at - $2) / 60))
		FROM gpuyard.allocations WHERE grant_id = $1 ORDER BY started_at)`, id, noon)
}

func TestSpansFollowTheStepsInWhateverOrderAndByWhomeverTheyAreStored(outer *testing.T) {
	s, _ := migrated(outer)
	actions := []string{events.GrantQueued, events.GrantGranted, events.GrantLapsed, events.GrantReleased, events.GrantExpired}

	rapid.Check(outer, func(t *rapid.T) {
		id := rand.Text()
		var steps []events.Event
		want := []string{}
		holds := false
		open := false
		for minute, action := range rapid.SliceOfN(rapid.SampledFrom(actions), 1, 5).Draw(t, "actions") {
			steps = append(steps, step(id, action, minute))
			open = action != events.GrantReleased && action != events.GrantExpired
			if holds && (!open || action == events.GrantGranted) {
				want[len(want)-1] += fmt.Sprint(minute)
				holds = false
			}
			if action == events.GrantGranted {
				want = append(want, fmt.Sprint(minute, "-"))
				holds = true
			}
		}

		var writers errgroup.Group
		for _, e := range rapid.Permutation(steps).Draw(t, "order") {
			batch := messages(t, e)
			writers.Go(func() error {
				_, err := s.NewWriter().Write(outer.Context(), batch)
				return err
			})
		}
		require.NoError(t, writers.Wait())

		require.Equal(t, want, spansOf(outer, s, id))
		require.Equal(t, open, pooledValue[bool](outer, s, `SELECT EXISTS (SELECT FROM gpuyard.open_grants WHERE grant_id = $1)`, id))
	})
}

func endAllMissing(t *testing.T, s *Store, listed ...string) {
	missing, err := s.ConfirmGrants(t.Context(), listed, time.Minute)
	require.NoError(t, err)
	for _, id := range missing {
		_, err := s.EndGrant(t.Context(), id, "a test")
		require.NoError(t, err)
	}
}

func TestAForgottenGrantEndsAtItsLastProcessAndLeavesLaterJobsTheirBill(t *testing.T) {
	s, url := migrated(t)
	batch := []events.Event{step("lost", events.GrantGranted, -1), step("next", events.GrantGranted, 59), step("next", events.GrantReleased, 119)}
	for minute := range 120 {
		m := tick("a", noon.Add(time.Duration(minute)*time.Minute), false)
		m.Devices[0].IntervalMS = new(int64(60_000))
		m.Processes[0].Workload = new("run:u/lost")
		m.Processes[0].GrantID = new("lost")
		if minute >= 30 {
			m.Processes = nil
		}
		batch = append(batch, m)
	}
	writer := s.NewWriter()
	write(t, writer, batch...)

	bills := func() []string {
		require.NoError(t, s.RollUp(t.Context()))
		return testkit.Value[[]string](t, url, `SELECT ARRAY(SELECT name || ' ' || round(60 * allocated_gpu_hours)
			FROM gpuyard.usage('2024-03-10 12:00Z', '2024-03-10 14:00Z') WHERE name LIKE 'run:%' ORDER BY 1)`)
	}
	require.Equal(t, []string{"run:u/lost 90", "run:u/next 30"}, bills())

	endAllMissing(t, s)
	require.Equal(t, []string{"run:u/lost 30", "run:u/next 60"}, bills())

	// Its own end turns up after all, in the next hour.
	write(t, writer, step("lost", events.GrantReleased, 69))
	require.Equal(t, []string{"run:u/lost 65", "run:u/next 55"}, bills())
	require.Zero(t, count(t, url, `gpuyard.grants WHERE reason LIKE 'inferred%'`))
}

func TestAnInferredEndIsWithdrawnByTheLedgerAndKeptByAResumedJob(t *testing.T) {
	s, url := migrated(t)
	writer := s.NewWriter()
	running := tick("a", time.Now(), false)
	running.Processes[0].GrantID = new("running")
	write(t, writer, running, step("running", events.GrantGranted, 0), step("waiter", events.GrantQueued, 0),
		step("listed", events.GrantGranted, 0), step("resumed", events.GrantGranted, 0))
	open := func() []string {
		return testkit.Value[[]string](t, url, `SELECT ARRAY(SELECT grant_id FROM gpuyard.open_grants ORDER BY 1)`)
	}

	endAllMissing(t, s)
	require.Equal(t, []string{"running"}, open())
	require.Equal(t, 1, count(t, url, `gpuyard.grants WHERE grant_id = 'waiter' AND action = 'refused'`))

	write(t, writer, step("resumed", events.GrantGranted, 10))
	endAllMissing(t, s, "listed", "resumed")
	require.Equal(t, []string{"listed", "resumed", "running"}, open())
	require.Equal(t, []string{"0-"}, spansOf(t, s, "listed"))
	require.Equal(t, []string{"0-0", "10-"}, spansOf(t, s, "resumed"))

	// What the ledger has listed was held until then, even with no process. That month has no partition yet.
	confirmed := testkit.Value[time.Time](t, url, `SELECT confirmed_at FROM gpuyard.open_grants WHERE grant_id = 'listed'`)
	endAllMissing(t, s)
	require.Equal(t, 2, count(t, url, `gpuyard.allocations WHERE ended_at = $1`, confirmed))
}
