package recorder_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/ops"
	"github.com/gpuyard/gpuyard/internal/stack"
	"github.com/gpuyard/gpuyard/internal/testkit"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/recorder"
	"github.com/gpuyard/gpuyard/services/recorder/recordertest"
)

const (
	countSamples = `SELECT count(*) FROM gpuyard.gpu_samples WHERE node IS NOT NULL`
	measurements = string(bus.Measurements)
)

// quickConfig has short intervals, so that a test need not wait long.
func quickConfig(t *testing.T, b *bus.Bus, url string) recorder.Config {
	return recorder.Config{
		Bus:            b,
		Log:            testkit.Log(t),
		Ops:            ops.New("recorder"),
		DatabaseURL:    url,
		UpkeepInterval: 100 * time.Millisecond,
		AckWait:        time.Second,
	}
}

func start(t *testing.T, b *bus.Bus, url string) (service *ops.Service, stop func()) {
	config := quickConfig(t, b, url)
	return config.Ops, testkit.Go(t, func(ctx context.Context) error { return recorder.Run(ctx, config) })
}

func recentTicks(node string, n int) (ticks []events.Event) {
	for i := range n {
		ticks = append(ticks, tick(node, time.Now().Add(time.Duration(-i)*5*time.Second), 50))
	}
	return ticks
}

// sumMetric sums one metric over the services and its labels.
func sumMetric(t *testing.T, name string, services []*ops.Service) (sum float64, found bool) {
	for _, service := range services {
		families, err := service.Registry.Gather()
		require.NoError(t, err)
		for _, family := range families {
			if family.GetName() != "gpuyard_recorder_"+name {
				continue
			}
			for _, m := range family.GetMetric() {
				sum += m.GetCounter().GetValue() + m.GetGauge().GetValue()
				found = true
			}
		}
	}
	return sum, found
}

// awaitMetric waits until the sum of one metric is right.
func awaitMetric(t *testing.T, name string, right func(float64) bool, services ...*ops.Service) {
	t.Helper()
	testkit.Await(t, func() error {
		sum, found := sumMetric(t, name, services)
		if !found || !right(sum) {
			return fmt.Errorf("%s is %v (found: %v)", name, sum, found)
		}
		return nil
	})
}

func is(want float64) func(float64) bool { return func(got float64) bool { return got == want } }
func positive(got float64) bool          { return got > 0 }

func TestTwoRecordersStoreRepublishedEventsOnceAndRollThemUp(t *testing.T) {
	t.Parallel()
	b := testkit.Bus(t)
	url := testkit.Database(t)
	first, _ := start(t, b, url)
	second, _ := start(t, b, url)

	ticks := recentTicks("a", 300)
	require.NoError(t, b.Publish(t.Context(), ticks...))
	for _, e := range ticks { // with no message id, as if past the stream's window for duplicates
		body, err := events.Marshal(e)
		require.NoError(t, err)
		_, err = b.JetStream().Publish(t.Context(), events.Subject(e), body)
		require.NoError(t, err)
	}
	_, err := b.JetStream().Publish(t.Context(), "gpuyard.v1.grant.a", []byte("not an event"))
	require.NoError(t, err)

	awaitMetric(t, "dead_letters_total", positive, first, second)
	awaitMetric(t, "duplicates_total", func(n float64) bool { return n >= 300 }, first, second)
	awaitMetric(t, "events_total", is(300), first, second)
	require.Equal(t, 300, testkit.Value[int](t, url, countSamples))
	requireRows(t, url, `SELECT subject, payload FROM gpuyard.dead_letters`, `["gpuyard.v1.grant.a", "not an event"]`)
	testkit.AwaitValue(t, 0, url, `SELECT count(*) FROM gpuyard_store.dirty_hours`)
	requireRows(t, url, `SELECT * FROM gpuyard.gaps`)
}

func TestItWaitsUnreadyForPostgreSQLAndNATSAndCatchesUp(t *testing.T) {
	t.Parallel()
	nats := testkit.NATS(t)
	postgres := testkit.Postgres(t)
	b := nats.Bus()
	url := postgres.URL(stack.Database)
	postgres.Stop()
	service, _ := start(t, b, url)
	awaitReady := func(want bool) {
		testkit.Await(t, func() error {
			if err := service.Ready(t.Context()); (err == nil) != want {
				return errors.Join(errors.New("readiness is wrong"), err)
			}
			return nil
		})
	}

	for outage := range 2 { // at its start, and later
		require.NoError(t, b.Publish(t.Context(), recentTicks("a", 10)...))
		awaitMetric(t, "pending_events", is(10), service)
		awaitMetric(t, "lag_seconds", positive, service)
		awaitReady(false)

		require.NoError(t, postgres.Start(t.Context()))
		testkit.AwaitValue(t, 10*(outage+1), url, countSamples)
		awaitReady(true)
		awaitMetric(t, "pending_events", is(0), service)
		awaitMetric(t, "lag_seconds", is(0), service)
		if outage == 0 {
			postgres.Stop()
		}
	}

	nats.Stop()
	awaitReady(false)
	nats.Start()
	awaitReady(true)
	require.NoError(t, b.Publish(t.Context(), recentTicks("a", 10)...))
	testkit.AwaitValue(t, 30, url, countSamples)
	require.Equal(t, 1, testkit.Value[int](t, url, `SELECT count(*) FROM gpuyard_store.receipts`),
		"a restart does not make the stream a new one")
}

func TestWhatAStreamOrSpoolDroppedIsReportedOnce(t *testing.T) {
	t.Parallel()
	b := testkit.Bus(t)
	url := testkit.Database(t)
	stream, err := b.JetStream().Stream(t.Context(), measurements)
	require.NoError(t, err)
	config := stream.CachedInfo().Config
	config.MaxMsgs = 20
	_, err = b.JetStream().UpdateStream(t.Context(), config)
	require.NoError(t, err)

	service, stop := start(t, b, url)
	require.NoError(t, b.Publish(t.Context(), recentTicks("a", 15)...))
	testkit.AwaitValue(t, 15, url, countSamples)
	awaitMetric(t, "pending_events", is(0), service)
	stop()

	spooled := &events.Fault{
		Envelope: source.Next(events.TypeFault, time.Now()),
		Node:     "b",
		Kind:     events.FaultGap,
		Code:     new(int64(7)),
	}
	spooled.SinceUnixUS = new(spooled.TimeUnixUS - 60e6)
	require.NoError(t, b.Publish(t.Context(), append(recentTicks("b", 50), spooled)...))

	first, _ := start(t, b, url)
	second, _ := start(t, b, url)
	awaitMetric(t, "lost_events_total", is(37), first, second)
	awaitMetric(t, "stream_fullness_ratio", func(sum float64) bool { return sum >= 1 }, first)
	requireRows(t, url, `SELECT kind, source, node, lost_events, time - since FROM gpuyard.gaps ORDER BY 1`,
		`["spool", "test", "b", 7, "00:01:00"]`, `["stream", "GPUYARD_MEASUREMENTS", null, 30, null]`)
	testkit.AwaitValue(t, 35, url, countSamples)

	require.NoError(t, b.JetStream().DeleteStream(t.Context(), measurements))
	testkit.Await(t, func() error { return b.Publish(t.Context(), recentTicks("c", 1)...) })
	testkit.AwaitValue(t, 1, url, countSamples+` AND node = 'c'`)
	testkit.AwaitValue(t, 1, url, `SELECT count(*) FROM gpuyard.gaps WHERE lost_events IS NULL AND detail LIKE '%created anew%'`)
}

func TestAMessageThatAnOperatorDeletedIsNoReasonToReadAgain(t *testing.T) {
	t.Parallel()
	b := testkit.Bus(t)
	url := testkit.Database(t)
	require.NoError(t, b.Publish(t.Context(), recentTicks("a", 5)...))
	stream, err := b.JetStream().Stream(t.Context(), measurements)
	require.NoError(t, err)
	require.NoError(t, stream.DeleteMsg(t.Context(), 3))

	start(t, b, url)
	testkit.AwaitValue(t, 4, url, countSamples)
	before, err := stream.Consumer(t.Context(), bus.RecorderConsumer)
	require.NoError(t, err)

	require.NoError(t, b.Publish(t.Context(), &events.Routing{Envelope: source.Next(events.TypeRouting, time.Now())}))
	testkit.AwaitValue(t, 1, url, `SELECT count(*) FROM gpuyard.requests`)
	require.NoError(t, b.JetStream().DeleteStream(t.Context(), string(bus.Routing)))
	testkit.AwaitValue(t, 1, url, `SELECT count(*) FROM gpuyard.gaps`) // so the streams have been audited since

	after, err := stream.Consumer(t.Context(), bus.RecorderConsumer)
	require.NoError(t, err)
	require.Equal(t, before.CachedInfo().Created, after.CachedInfo().Created)
}

func TestOldLiveSamplesExpireUnasked(t *testing.T) {
	t.Parallel()
	imported := tick("b", noon, 1)
	imported.Imported = true
	url := recordertest.Database(t,
		tick("a", time.Now().Add(-32*24*time.Hour), 1),
		tick("a", time.Now().Add(-29*24*time.Hour), 2),
		imported)

	start(t, testkit.Bus(t), url)
	testkit.AwaitValue(t, 2, url, countSamples)
	requireRows(t, url, `SELECT node, utilization_percent FROM gpuyard.gpu_samples ORDER BY 1`, `["a", 2]`, `["b", 1]`)
}

func TestClosedDaysArePackedUnasked(t *testing.T) {
	t.Parallel()
	url := recordertest.Database(t,
		tick("a", time.Now().Add(-48*time.Hour), 1),
		tick("a", time.Now().Add(time.Minute), 2))
	testkit.Exec(t, url, `UPDATE gpuyard_store.partitions SET made = made - interval '1 hour'`)

	start(t, testkit.Bus(t), url)
	testkit.AwaitValue(t, "packed samples, written samples", url, `SELECT string_agg(series, ', ' ORDER BY starts) FROM gpuyard_store.partitions`)
	requireRows(t, url, `SELECT utilization_percent FROM gpuyard.gpu_samples ORDER BY time`, `[1]`, `[2]`)
}

func TestAUsersOpenTransactionDelaysNewViewsButNotRecording(t *testing.T) {
	t.Parallel()
	b := testkit.Bus(t)
	url, user := recordertest.DatabaseWithAViewInUse(t)

	start(t, b, url)
	require.NoError(t, b.Publish(t.Context(), recentTicks("a", 10)...))
	testkit.AwaitValue(t, 10, url, `SELECT count(*) FROM gpuyard_store.sample_blocks`)
	const replaced = `SELECT to_regclass('gpuyard_store.definitions') IS NOT NULL`
	require.False(t, testkit.Value[bool](t, url, replaced))

	_, err := user.Exec(t.Context(), `COMMIT`)
	require.NoError(t, err)
	testkit.AwaitValue(t, true, url, replaced)
	testkit.AwaitValue(t, 0, url, `SELECT count(*) FROM gpuyard_store.dirty_hours`)
}

func TestAWrongConfigIsRefusedWithoutItsPassword(t *testing.T) {
	t.Parallel()
	config := quickConfig(t, testkit.Bus(t), "postgres://ada:se cret@[/db")
	err := recorder.Run(t.Context(), config)
	require.ErrorContains(t, err, "URL is not valid")
	require.NotContains(t, err.Error(), "cret")

	config.Writers = -1
	require.ErrorContains(t, recorder.Run(t.Context(), config), "writers")
}
