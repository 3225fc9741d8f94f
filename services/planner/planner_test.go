package planner

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/moveapi"
	"github.com/gpuyard/gpuyard/internal/retry"
	"github.com/gpuyard/gpuyard/internal/testkit"
	"github.com/gpuyard/gpuyard/libs/client"
	"github.com/gpuyard/gpuyard/libs/client/grants"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/admission"
	"github.com/gpuyard/gpuyard/services/planner/internal/moves"
	"github.com/gpuyard/gpuyard/services/trends"
)

// fixture is a node of three GPUs, with real trends and admission. Two workloads share GPU n/0.
type fixture struct {
	*testing.T
	nats   *testkit.NATSServer
	bus    *bus.Bus
	client *client.Client
	steps  <-chan *events.Migration
}

func newFixture(t *testing.T, percentEach float64) *fixture {
	t.Parallel()
	server := testkit.NATS(t)
	b := server.Bus()
	source := events.NewSource("producer/n")

	testkit.Go(t, func(ctx context.Context) error {
		return admission.Run(ctx, admission.Config{Bus: b, Log: testkit.Log(t)})
	})
	testkit.Go(t, func(ctx context.Context) error {
		return trends.Run(ctx, trends.Config{Bus: b, Log: testkit.Log(t), Window: 200 * time.Millisecond})
	})
	testkit.Go(t, func(ctx context.Context) error {
		retry.Every(ctx, 100*time.Millisecond, func() { _ = b.Publish(ctx, measurement(source, percentEach)) })
		return nil
	})

	return &fixture{
		T:      t,
		nats:   server,
		bus:    b,
		client: client.Over(b, nil),
		steps:  testkit.Events[*events.Migration](t, b, events.TypeMigration),
	}
}

// measurement has two workloads on GPU n/0, each with the given load and 1 GiB, and two idle GPUs.
func measurement(source *events.Source, percentEach float64) *events.Measurement {
	m := &events.Measurement{Envelope: source.Next(events.TypeMeasurement, time.Now()), Node: "n"}

	for i, workloads := range []float64{2, 0, 0} {
		m.Devices = append(m.Devices, events.Device{
			GPUID:              fmt.Sprint("n/", i),
			DeviceIdentifier:   fmt.Sprint(i),
			IntervalMS:         new(int64(200)),
			Health:             new(events.HealthOK),
			ComputeUtilization: new(events.Percent(workloads * percentEach)),
			MemoryUsed:         new(events.Bytes(workloads * (1 << 30))),
			MemoryTotalBytes:   new(int64(80 << 30)),
		})
	}

	for pid, name := range []string{"docker:u/a", "docker:u/b"} {
		m.Processes = append(m.Processes, events.Process{
			GPUID:              "n/0",
			ProcessID:          int64(pid),
			Workload:           &name,
			ComputeUtilization: new(events.Percent(percentEach)),
			MemoryUsed:         new(events.Bytes(1 << 30)),
		})
	}
	return m
}

// start runs a planner for which moves cost nothing, and whose cooldown outlasts the test.
func (f *fixture) start(c Config, changes ...func(*Settings)) (stop func()) {
	settings := DefaultSettings()
	settings.TransferCostBase = 0
	settings.TransferCostPerByte = 0
	settings.MigrationCooldownSecs = 3600
	for _, change := range changes {
		change(&settings)
	}

	c.Bus = f.bus
	c.Log = testkit.Log(f)
	c.Settings = &settings
	return testkit.Go(f, func(ctx context.Context) error { return Run(ctx, c) })
}

// expect waits for the next step of any move, and requires that it is this one.
func (f *fixture) expect(step events.MigrationStep) *events.Migration {
	f.Helper()
	m := testkit.Receive(f, f.steps)
	require.Equal(f, step, m.Step)
	return m
}

// awaitGrants waits until admission holds exactly n grants.
func (f *fixture) awaitGrants(n int) (held []grants.Grant) {
	f.Helper()
	testkit.Await(f, func() error {
		listing, err := f.client.List(f.Context(), grants.Query{})
		held = listing.Grants
		if err == nil && len(held) != n {
			err = fmt.Errorf("%d grants are held", len(held))
		}
		return err
	})
	return held
}

// awaitPlan waits until the plan says this of the second workload.
func (f *fixture) awaitPlan(reason string) {
	f.Helper()
	question := moveapi.Question{Filter: moveapi.Filter{Workload: "docker:u/b"}}

	testkit.Await(f, func() error {
		plan, err := bus.Request[moveapi.Plan](f.Context(), f.bus, moveapi.CallPlan, question)
		if err == nil && (len(plan.Rows) != 1 || plan.Rows[0].Reason != reason) {
			err = fmt.Errorf("the plan is %+v", plan)
		}
		return err
	})
}

func TestAdviceReservesNothingAndCannotBeClaimed(t *testing.T) {
	f := newFixture(t, 50)
	f.start(Config{})

	advice := f.expect(events.StepProposed)
	assert.True(t, advice.Advice)
	assert.Nil(t, advice.GrantID)
	assert.InDelta(t, 20, *advice.PredictedGainPercent, 0.01)
	f.awaitGrants(0)

	_, err := f.client.ClaimMove(t.Context(), advice.MigrationID, "eager")
	require.ErrorIs(t, err, client.ErrMoveGone)
	assert.ErrorContains(t, err, "--execute")
}

func TestTheFirstClaimWinsAndOutlastsThePlannerAndNATS(t *testing.T) {
	f := newFixture(t, 50)
	stop := f.start(Config{Execute: true})
	move := f.expect(events.StepProposed)
	assert.Equal(t, *move.GrantID, f.awaitGrants(1)[0].GrantID, "the target is reserved first")

	won := make(chan *client.Claim, 8)
	var claiming sync.WaitGroup
	for i := range cap(won) {
		claiming.Go(func() {
			if claim, err := f.client.ClaimMove(t.Context(), move.MigrationID, fmt.Sprint("executor-", i)); err == nil {
				won <- claim
			} else {
				assert.ErrorIs(t, err, client.ErrMoveGone)
			}
		})
	}
	claiming.Wait()
	require.Len(t, won, 1)
	f.expect(events.StepStarted)

	guess := moveapi.Report{ID: move.MigrationID, Token: "a guess", Done: true}
	_, err := bus.Request[moveapi.Move](t.Context(), f.bus, moveapi.CallReport, guess)
	require.ErrorContains(t, err, "claimed with this token")

	stop()
	f.start(Config{Execute: true})
	f.nats.Stop()
	f.nats.Start()

	claim := <-won
	require.NoError(t, claim.Fail(t.Context(), "no checkpoint"))
	require.NoError(t, claim.Fail(t.Context(), "no checkpoint"))
	require.ErrorIs(t, claim.Done(t.Context()), client.ErrMoveGone)
	assert.Equal(t, "no checkpoint", *f.expect(events.StepFailed).Detail)
	f.awaitGrants(0)
}

func TestAnUnclaimedMoveExpiresAndItsCooldownOutlastsARestart(t *testing.T) {
	f := newFixture(t, 50)
	stop := f.start(Config{Execute: true, ClaimTimeout: 200 * time.Millisecond})
	f.expect(events.StepProposed)
	assert.Contains(t, *f.expect(events.StepExpired).Detail, "no executor claimed it")
	f.awaitGrants(0)

	stop()
	f.start(Config{Execute: true})
	f.awaitPlan("its GPU is cooling down after a move")
	assert.Empty(t, f.steps)
}

func TestThePendingLimitOutlastsARestartWhileAGPUDrains(t *testing.T) {
	f := newFixture(t, 5)
	one := func(s *Settings) { s.MaxPendingMigrations = 1 }
	stop := f.start(Config{Execute: true, ClaimTimeout: time.Hour}, one)
	f.awaitPlan("its GPU is not overloaded")

	testkit.Await(t, func() error {
		_, err := f.client.Drain(t.Context(), grants.DrainRequest{GPU: "n/0"})
		return err
	})
	first := f.expect(events.StepProposed)
	assert.Equal(t, events.CauseDrain, first.Cause)

	stop()
	f.start(Config{Execute: true, ClaimTimeout: time.Hour}, one)
	f.awaitPlan("its GPU has max_pending_migrations open")

	claim, err := f.client.ClaimMove(t.Context(), first.MigrationID, "mover")
	require.NoError(t, err)
	require.NoError(t, claim.Done(t.Context()))
	f.expect(events.StepStarted)
	f.expect(events.StepDone)
	assert.Equal(t, events.CauseDrain, f.expect(events.StepProposed).Cause)
}

func TestAFaultEmptiesTheSourceAndWithdrawsAMoveToTheTarget(t *testing.T) {
	f := newFixture(t, 5)
	f.start(Config{Execute: true, ClaimTimeout: time.Hour}, func(s *Settings) { s.Workloads = []string{"*/a"} })
	fail := func(gpuID string, at time.Time) {
		require.NoError(t, f.bus.Publish(t.Context(), &events.Fault{
			Envelope: events.NewSource("producer/n").Next(events.TypeFault, at),
			Node:     "n",
			GPUID:    &gpuID,
			Kind:     events.FaultXID,
			Class:    events.ClassHardware,
		}))
	}

	fail("n/1", time.Now().Add(time.Hour)) // from a wrong clock, and so ignored
	fail("n/0", time.Now())
	move := f.expect(events.StepProposed)
	assert.Equal(t, []string{"fault", "n/1"}, []string{string(move.Cause), move.ToGPUID})

	fail("n/1", time.Now())
	assert.Contains(t, *f.expect(events.StepExpired).Detail, "the target has a hardware fault")
	f.awaitGrants(0)
}

func TestASilentExecutorsMoveExpiresAndItsLateReportCounts(t *testing.T) {
	f := newFixture(t, 50)
	f.start(Config{Execute: true, MoveTimeout: 200 * time.Millisecond})
	claim, err := f.client.ClaimMove(t.Context(), f.expect(events.StepProposed).MigrationID, "slow")
	require.NoError(t, err)
	f.expect(events.StepStarted)
	f.expect(events.StepExpired)
	f.awaitGrants(0)

	require.NoError(t, claim.Done(t.Context()))
	f.expect(events.StepDone)
}

func TestASuccessorFinishesWhatACrashCutShort(t *testing.T) {
	f := newFixture(t, 5)

	// The crashed planner had reserved one move's target without proposing it, and had not published another's end.
	reserved := moves.Record{Reservation: "stored, reserved, never proposed", Proposed: time.Now(), Ended: time.Now()}
	reserved.Migration.MigrationID = "first"
	unpublished := moves.Record{Ended: time.Now(), Migration: events.Migration{
		Envelope:    events.NewSource(serviceName).Next(events.TypeMigration, time.Now()),
		MigrationID: "second",
		Step:        events.StepFailed,
	}}
	unpublished.Unsent = []events.Migration{unpublished.Migration}

	require.NoError(t, f.bus.Lead(t.Context(), serviceName, func(ctx context.Context, term uint64) error {
		store, err := moves.TakeOver(ctx, f.bus, term)
		require.NoError(t, err)
		require.NoError(t, store.Put(ctx, reserved))
		return store.Put(ctx, unpublished)
	}))
	testkit.Await(t, func() error {
		_, err := f.client.Reserve(t.Context(), grants.Request{
			RequestID:   reserved.Reservation,
			MigrationID: "first",
			GPUIDs:      []string{"n/1"},
			Bytes:       1,
			LeaseMS:     time.Hour.Milliseconds(),
		})
		return err
	})

	f.start(Config{Execute: true})
	assert.Equal(t, "second", f.expect(events.StepFailed).MigrationID)
	f.awaitGrants(0)
}

func TestTwoPlannersProposeOnce(t *testing.T) {
	f := newFixture(t, 50)
	f.start(Config{Execute: true, ClaimTimeout: time.Second})
	f.start(Config{Execute: true, ClaimTimeout: time.Second})
	move := f.expect(events.StepProposed)
	assert.Equal(t, move.MigrationID, f.expect(events.StepExpired).MigrationID)
	f.awaitGrants(0)
}
