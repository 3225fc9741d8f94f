package planner

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/testkit"
	"github.com/gpuyard/gpuyard/libs/client"
	"github.com/gpuyard/gpuyard/libs/client/grants"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/planner/internal/decide"
	"github.com/gpuyard/gpuyard/services/planner/internal/moves"
)

// asLeader runs act as a planner that executes, and that plans nothing by itself.
func (f *fixture) asLeader(act func(context.Context, *leader)) {
	s := newService(Config{Bus: f.bus, Log: testkit.Log(f), Execute: true})
	require.NoError(f, f.bus.Lead(f.Context(), serviceName, func(ctx context.Context, term uint64) error {
		l, err := s.takeOver(ctx, term)
		require.NoError(f, err)
		act(ctx, l)
		return nil
	}))
}

// proposeSwap proposes to exchange two workloads, of which the second needs so many bytes.
func (f *fixture) proposeSwap(bytes int64) {
	// Admission and the trends must know the GPUs first.
	stop := f.start(Config{Execute: true})
	f.awaitPlan("its GPU is not overloaded")
	stop()
	testkit.Await(f, func() error {
		listing, err := f.client.List(f.Context(), grants.Query{Rooms: true})
		if err == nil && len(listing.Rooms) == 0 {
			err = errors.New("admission knows no GPU")
		}
		return err
	})

	f.asLeader(func(ctx context.Context, l *leader) {
		_, err := l.propose(ctx, []decide.Move{
			{Workload: "x", From: "n/1", To: "n/2", Bytes: 1 << 30},
			{Workload: "y", From: "n/2", To: "n/1", Bytes: bytes},
		})
		require.NoError(f, err)
	})
}

func TestNeitherHalfIsProposedUnlessBothAreReserved(t *testing.T) {
	f := newFixture(t, 5)
	f.proposeSwap(80 << 30)
	f.awaitGrants(1)

	f.start(Config{Execute: true})
	f.awaitGrants(0)
	assert.Empty(t, f.steps)
}

func TestTheOtherHalfIsWithdrawnWhenOneFails(t *testing.T) {
	f := newFixture(t, 5)
	f.proposeSwap(1 << 30)
	first := f.expect(events.StepProposed)
	second := f.expect(events.StepProposed)
	f.awaitGrants(2)

	f.start(Config{Execute: true, ClaimTimeout: time.Hour})
	claim, err := f.client.ClaimMove(t.Context(), first.MigrationID, "mover")
	require.NoError(t, err)
	require.NoError(t, claim.Fail(t.Context(), "no checkpoint"))
	_, err = f.client.ClaimMove(t.Context(), second.MigrationID, "mover")
	require.ErrorIs(t, err, client.ErrMoveGone)

	f.expect(events.StepStarted)
	f.expect(events.StepFailed)
	assert.Contains(t, *f.expect(events.StepExpired).Detail, "a move that it was planned with did not happen")
	f.awaitGrants(0)
}

func TestAHalfWaitsWhileItsExecutorMakesTheOther(t *testing.T) {
	f := newFixture(t, 5)
	f.asLeader(func(ctx context.Context, l *leader) {
		proposed := time.Now()
		halves := l.newRecords(make([]decide.Move, 2), proposed)
		waiting := &halves[0]
		other := halves[1]
		reasonAfter := func(step events.MigrationStep, wait time.Duration) string {
			other.Migration.Step = step
			require.NoError(t, l.store.Put(ctx, other))
			return l.expiryReason(waiting, proposed.Add(wait), time.Minute)
		}

		// This planner has no trends, so the last check is the one that a half in good standing fails.
		const stands = "has no fresh trend"
		assert.Contains(t, reasonAfter("", 0), "did not happen", "a crash came between the two proposals")
		assert.Contains(t, reasonAfter(events.StepProposed, 2*time.Minute), "no executor claimed it")
		assert.Contains(t, reasonAfter(events.StepStarted, 5*time.Minute), stands)

		other.Ended = proposed.Add(5 * time.Minute)
		assert.Contains(t, reasonAfter(events.StepDone, 6*time.Minute), stands)
		assert.Contains(t, reasonAfter(events.StepDone, 7*time.Minute), "no executor claimed it")
	})
}

func TestActionsOutlastACrashAndAreNotRepeated(t *testing.T) {
	f := newFixture(t, 5)
	actions := testkit.Events[*events.Action](t, f.bus, events.TypeAction)
	expect := func(kind events.ActionKind, gpuID string) {
		t.Helper()
		action := testkit.Receive(t, actions)
		require.Equal(t, []string{string(kind), gpuID}, []string{string(action.Kind), *action.GPUID})
	}

	// The crashed planner had stored that n/1 is emptied, and had not published it.
	f.asLeader(func(ctx context.Context, l *leader) {
		emptied := decide.Vacancy{Node: "n", GPUs: []string{"n/1"}}
		unsent := l.actions(decide.Vacancy{}, emptied, time.Now())
		require.NoError(t, l.store.PutVacancy(ctx, moves.Vacancy{Vacancy: emptied, Changed: time.Now(), Unsent: unsent}))
	})

	consolidate := func(s *Settings) {
		s.Consolidate = true
		s.Workloads = []string{"none"}
	}
	stop := f.start(Config{Execute: true}, consolidate)
	expect(events.ActionEmptied, "n/1")
	expect(events.ActionEmptied, "n/2")

	stop()
	f.start(Config{Execute: true}, consolidate)
	lease, err := f.client.Acquire(t.Context(), grants.Request{Node: "n", GPUIDs: []string{"n/2"}, Bytes: 1 << 30}, nil)
	require.NoError(t, err)
	expect(events.ActionReused, "n/2")
	require.NoError(t, lease.Release(t.Context()))
	expect(events.ActionEmptied, "n/2")
}

func TestANodeIsEmptiedAfterItsGPUsAndReusedBeforeThem(t *testing.T) {
	l := &leader{service: newService(Config{})}
	part := decide.Vacancy{Node: "n", GPUs: []string{"n/0"}}
	whole := decide.Vacancy{Node: "n", GPUs: []string{"n/0", "n/1"}, Whole: true}
	changes := func(before, after decide.Vacancy) (lines []string) {
		for _, action := range l.actions(before, after, time.Now()) {
			target := action.Node
			if action.GPUID != nil {
				target = *action.GPUID
			}
			lines = append(lines, string(action.Kind)+" "+target)
		}
		return lines
	}

	assert.Equal(t, []string{"emptied n/1", "emptied n"}, changes(part, whole))
	assert.Equal(t, []string{"reused n", "reused n/1"}, changes(whole, part))
}
