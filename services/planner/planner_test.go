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

// yard is a node of three GPUs, with real trends and admission. Two workloads share GPU n/0.
type yard struct {
	*testing.T
	nats   *testkit.NATSServer
	bus    *bus.Bus
	client *client.Client
	steps  <-chan *events.Migration
}

func newYard(t *testing.T, percentEach float64) *yard {
	t.Parallel()
	server := testkit.NATS(t)
	b, source := server.Bus(), events.NewSource("producer/n")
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
	return &yard{t, server, b, client.Over(b, nil), testkit.Events[*events.Migration](t, b, events.TypeMigration)}
}

func measurement(source *events.Source, percentEach float64) *events.Measurement {
	m := &events.Measurement{Envelope: source.Next(events.TypeMeasurement, time.Now()), Node: "n"}
	for i, share := range []float64{2, 0, 0} {
		m.Devices = append(m.Devices, events.Device{
			GPUID: fmt.Sprint("n/", i), DeviceIdentifier: fmt.Sprint(i), IntervalMS: new(int64(200)), Health: new(events.HealthOK),
			ComputeUtilization: new(events.Percent(share * percentEach)), MemoryUsed: new(events.Bytes(share * (1 << 30))),
			MemoryTotalBytes: new(int64(80 << 30)),
		})
	}
	for pid, name := range []string{"docker:u/a", "docker:u/b"} {
		m.Processes = append(m.Processes, events.Process{
			GPUID: "n/0", ProcessID: int64(pid), Workload: &name, ComputeUtilization: new(events.Percent(percentEach)), MemoryUsed: new(events.Bytes(1 << 30)),
		})
	}
	return m
}

func (y *yard) start(c Config, changes ...func(*Settings)) (stop func()) {
	settings := DefaultSettings()
	settings.TransferCostBase, settings.TransferCostPerByte, settings.MigrationCooldownSecs = 0, 0, 3600
	for _, change := range changes {
		change(&settings)
	}
	c.Bus, c.Log, c.Settings = y.bus, testkit.Log(y), &settings
	return testkit.Go(y, func(ctx context.Context) error { return Run(ctx, c) })
}

func (y *yard) expect(step events.MigrationStep) *events.Migration {
	y.Helper()
	m := testkit.Receive(y, y.steps)
	require.Equal(y, step, m.Step)
	return m
}

func (y *yard) awaitGrants(n int) (held []grants.Grant) {
	y.Helper()
	testkit.Await(y, func() error {
		listing, err := y.client.List(y.Context(), grants.Query{})
		if held = listing.Grants; err == nil && len(held) != n {
			err = fmt.Errorf("%d grants are held", len(held))
		}
		return err
	})
	return held
}

// awaitPlan waits until the plan says this of the second workload.
func (y *yard) awaitPlan(reason string) {
	y.Helper()
	testkit.Await(y, func() error {
		plan, err := bus.Request[moveapi.Plan](y.Context(), y.bus, moveapi.CallPlan, moveapi.Question{Filter: moveapi.Filter{Workload: "docker:u/b"}})
		if err == nil && (len(plan.Rows) != 1 || plan.Rows[0].Reason != reason) {
			err = fmt.Errorf("the plan is %+v", plan)
		}
		return err
	})
}

func TestAdviceReservesNothingAndCannotBeClaimed(t *testing.T) {
	y := newYard(t, 50)
	y.start(Config{})
	advice := y.expect(events.StepProposed)
	assert.True(t, advice.Advice)
	assert.Nil(t, advice.GrantID)
	assert.InDelta(t, 20, *advice.PredictedGainPercent, 0.01)
	y.awaitGrants(0)
	_, err := y.client.ClaimMove(t.Context(), advice.MigrationID, "eager")
	require.ErrorIs(t, err, client.ErrMoveGone)
	assert.ErrorContains(t, err, "--execute")
	y.expect(events.StepExpired)
}

func TestTheFirstClaimWinsAndOutlastsThePlannerAndNATS(t *testing.T) {
	y := newYard(t, 50)
	stop := y.start(Config{Execute: true})
	move := y.expect(events.StepProposed)
	assert.Equal(t, *move.GrantID, y.awaitGrants(1)[0].GrantID, "the target is reserved first")
	won := make(chan *client.Claim, 8)
	var claiming sync.WaitGroup
	for i := range cap(won) {
		claiming.Go(func() {
			if claim, err := y.client.ClaimMove(t.Context(), move.MigrationID, fmt.Sprint("executor-", i)); err == nil {
				won <- claim
			} else {
				assert.ErrorIs(t, err, client.ErrMoveGone)
			}
		})
	}
	claiming.Wait()
	require.Len(t, won, 1)
	y.expect(events.StepStarted)
	_, err := bus.Request[moveapi.Move](t.Context(), y.bus, moveapi.CallReport, moveapi.Report{ID: move.MigrationID, Token: "a guess", Done: true})
	require.ErrorContains(t, err, "claimed with this token")

	stop()
	y.start(Config{Execute: true})
	y.nats.Stop()
	y.nats.Start()
	claim := <-won
	require.NoError(t, claim.Fail(t.Context(), "no checkpoint"))
	require.NoError(t, claim.Fail(t.Context(), "no checkpoint"))
	require.ErrorIs(t, claim.Done(t.Context()), client.ErrMoveGone)
	assert.Equal(t, "no checkpoint", *y.expect(events.StepFailed).Detail)
	y.awaitGrants(0)
}

func TestAnUnclaimedMoveExpiresAndItsCooldownOutlastsARestart(t *testing.T) {
	y := newYard(t, 50)
	stop := y.start(Config{Execute: true, ClaimTimeout: 200 * time.Millisecond})
	y.expect(events.StepProposed)
	assert.Contains(t, *y.expect(events.StepExpired).Detail, "no executor claimed it")
	y.awaitGrants(0)
	stop()
	y.start(Config{Execute: true})
	y.awaitPlan("its GPU is cooling down after a move")
	assert.Empty(t, y.steps)
}

func TestThePendingLimitOutlastsARestartWhileAGPUDrains(t *testing.T) {
	y := newYard(t, 5)
	one := func(s *Settings) { s.MaxPendingMigrations = 1 }
	stop := y.start(Config{Execute: true, ClaimTimeout: time.Hour}, one)
	y.awaitPlan("its GPU is not overloaded")
	testkit.Await(t, func() error { _, err := y.client.Drain(t.Context(), grants.DrainRequest{GPU: "n/0"}); return err })
	first := y.expect(events.StepProposed)
	assert.Equal(t, events.CauseDrain, first.Cause)
	stop()
	y.start(Config{Execute: true, ClaimTimeout: time.Hour}, one)
	y.awaitPlan("its GPU has max_pending_migrations open")
	claim, err := y.client.ClaimMove(t.Context(), first.MigrationID, "mover")
	require.NoError(t, err)
	require.NoError(t, claim.Done(t.Context()))
	y.expect(events.StepStarted)
	y.expect(events.StepDone)
	assert.Equal(t, events.CauseDrain, y.expect(events.StepProposed).Cause)
}

func TestAFaultEmptiesTheSourceAndWithdrawsAMoveToTheTarget(t *testing.T) {
	y := newYard(t, 5)
	y.start(Config{Execute: true, ClaimTimeout: time.Hour}, func(s *Settings) { s.Workloads = []string{"*/a"} })
	fail := func(gpuID string, at time.Time) {
		require.NoError(t, y.bus.Publish(t.Context(), &events.Fault{
			Envelope: events.NewSource("producer/n").Next(events.TypeFault, at), Node: "n", GPUID: &gpuID, Kind: events.FaultXID, Class: events.ClassHardware,
		}))
	}
	fail("n/1", time.Now().Add(time.Hour)) // from a wrong clock, and so ignored
	fail("n/0", time.Now())
	move := y.expect(events.StepProposed)
	assert.Equal(t, []string{"fault", "n/1"}, []string{string(move.Cause), move.ToGPUID})
	fail("n/1", time.Now())
	assert.Contains(t, *y.expect(events.StepExpired).Detail, "the target has a hardware fault")
	y.awaitGrants(0)
}

func TestASilentExecutorsMoveExpiresAndItsLateReportCounts(t *testing.T) {
	y := newYard(t, 50)
	y.start(Config{Execute: true, MoveTimeout: 200 * time.Millisecond})
	claim, err := y.client.ClaimMove(t.Context(), y.expect(events.StepProposed).MigrationID, "slow")
	require.NoError(t, err)
	y.expect(events.StepStarted)
	y.expect(events.StepExpired)
	y.awaitGrants(0)
	require.NoError(t, claim.Done(t.Context()))
	y.expect(events.StepDone)
}

func TestASuccessorFinishesWhatACrashCutShort(t *testing.T) {
	y := newYard(t, 5)
	reserved := moves.Record{Reservation: "stored, reserved, never proposed", Proposed: time.Now(), Ended: time.Now()}
	reserved.Migration.MigrationID = "first"
	unpublished := moves.Record{Ended: time.Now(), Migration: events.Migration{
		Envelope: events.NewSource(name).Next(events.TypeMigration, time.Now()), MigrationID: "second", Step: events.StepFailed,
	}}
	unpublished.Unsent = []events.Migration{unpublished.Migration}
	require.NoError(t, y.bus.Lead(t.Context(), name, func(ctx context.Context, term uint64) error {
		store, err := moves.TakeOver(ctx, y.bus, term)
		require.NoError(t, err)
		require.NoError(t, store.Put(ctx, reserved))
		return store.Put(ctx, unpublished)
	}))
	testkit.Await(t, func() error {
		_, err := y.client.Reserve(t.Context(), grants.Request{RequestID: reserved.Reservation, MigrationID: "first", GPUIDs: []string{"n/1"}, Bytes: 1, LeaseMS: 3_600_000})
		return err
	})
	y.start(Config{Execute: true})
	assert.Equal(t, "second", y.expect(events.StepFailed).MigrationID)
	y.awaitGrants(0)
}

func TestTwoPlannersProposeOnce(t *testing.T) {
	y := newYard(t, 50)
	y.start(Config{Execute: true, ClaimTimeout: time.Second})
	y.start(Config{Execute: true, ClaimTimeout: time.Second})
	move := y.expect(events.StepProposed)
	assert.Equal(t, move.MigrationID, y.expect(events.StepExpired).MigrationID)
	y.awaitGrants(0)
}
