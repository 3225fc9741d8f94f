package recorder_test

import (
	"context"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/retry"
	"github.com/gpuyard/gpuyard/internal/sim"
	"github.com/gpuyard/gpuyard/internal/stack"
	"github.com/gpuyard/gpuyard/internal/testkit"
	"github.com/gpuyard/gpuyard/libs/events"
)

// load publishes a simulated fleet's ticks, and counts the rows of those that the stream acknowledged.
type load struct {
	bus       *bus.Bus
	devices   int
	processes int
	faults    int
}

func (l *load) run(ctx context.Context) error {
	fleet := sim.NewFleet(sim.FleetConfig{Nodes: 20, GPUs: gpus})
	start := time.Now().Add(-20 * time.Hour)
	for tick := 0; retry.Sleep(ctx, 10*time.Millisecond); tick++ {
		batch := measurements(fleet, start, tick)
		fault := &events.Fault{
			Envelope: events.NewSource("test").Next(events.TypeFault, time.Now()),
			Node:     "sim-1",
			Kind:     events.FaultXID,
			Code:     new(int64(tick)),
		}
		fault.Simulated = true
		if err := l.publish(context.WithoutCancel(ctx), append(batch, fault)); err != nil {
			return err
		}

		for _, e := range batch {
			measurement := e.(*events.Measurement)
			l.devices += len(measurement.Devices)
			l.processes += len(measurement.Processes)
		}
		l.faults++
	}
	return nil
}

// publish sends the first event twice, the second time with no id for the stream to know it by.
func (l *load) publish(ctx context.Context, batch []events.Event) error {
	if err := l.bus.Publish(ctx, batch...); err != nil {
		return err
	}
	body, err := events.Marshal(batch[0])
	if err != nil {
		return err
	}
	_, err = l.bus.JetStream().Publish(ctx, events.Subject(batch[0]), body)
	return err
}

// shortenAckWait makes the recorders' consumers as an operator could, so that a dead one's events come again soon.
func shortenAckWait(t *testing.T, b *bus.Bus) {
	for _, stream := range bus.Streams() {
		_, err := b.JetStream().CreateConsumer(t.Context(), string(stream), jetstream.ConsumerConfig{
			Durable:       bus.RecorderConsumer,
			AckPolicy:     jetstream.AckExplicitPolicy,
			AckWait:       2 * time.Second,
			MaxAckPending: 1 << 16,
		})
		require.NoError(t, err)
	}
}

// awaitWrite returns while some recorder is inside a transaction that has written.
func awaitWrite(t *testing.T, url string) {
	testkit.Exec(t, url, `SET statement_timeout = '90s'; DO $$ BEGIN
		WHILE NOT EXISTS (
			SELECT FROM pg_locks JOIN pg_class c ON c.oid = relation
			WHERE relname = 'sample_blocks_live_written' AND mode = 'RowExclusiveLock'
		) LOOP
			PERFORM pg_sleep(0.001);
		END LOOP;
	END $$`)
}

func TestEveryAcknowledgedEventIsStoredOnceThroughKills(t *testing.T) {
	nats := testkit.NATS(t)
	postgres := testkit.Postgres(t)
	url := postgres.URL(stack.Database)
	random := rand.New(rand.NewPCG(1, 2))
	published := &load{bus: nats.Bus()}
	shortenAckWait(t, published.bus)
	recorders := make([]*testkit.Process, 3)
	for i := range recorders {
		recorders[i] = startRecorder(t, nats.URL, url)
	}
	stopLoad := testkit.Go(t, published.run)

	for round := range 10 {
		awaitWrite(t, url)
		if round%4 == 3 {
			postgres.Kill()
			require.NoError(t, postgres.Start(t.Context()))
			continue
		}

		// Killing them all hits the one that is writing. Killing one leaves others to race its successor.
		victim := random.IntN(len(recorders))
		for i := range recorders {
			if i == victim || round%2 == 0 {
				recorders[i].Kill()
				recorders[i] = startRecorder(t, nats.URL, url)
			}
		}
	}
	stopLoad()
	awaitDrained(t, published.bus)

	requireOnce(t, url, published.devices, "gpu_samples", "time, gpu_id")
	requireOnce(t, url, published.processes, "process_samples", "time, gpu_id, process_id")
	testkit.AwaitValue(t, published.faults, url, `SELECT count(*) FROM gpuyard.gpu_faults`)
	requireOnce(t, url, published.faults, "gpu_faults", "node, code")
	require.Zero(t, testkit.Value[int](t, url, `SELECT count(*) FROM gpuyard.dead_letters`))
	require.Zero(t, testkit.Value[int](t, url, `SELECT count(*) FROM gpuyard.gaps`))
	t.Logf("%d device rows, %d process rows and %d faults", published.devices, published.processes, published.faults)
	for _, recorder := range recorders {
		require.False(t, recorder.Ended(), "a recorder gave up")
	}
}

// requireOnce requires that a view has so many simulated rows, and that no two share the key.
func requireOnce(t *testing.T, url string, want int, view, key string) {
	t.Helper()
	require.Positive(t, want)
	require.Equal(t, []int{want, want}, testkit.Value[[]int](t, url,
		`SELECT ARRAY[count(*), count(DISTINCT (`+key+`))] FROM gpuyard.`+view+` WHERE simulated`), view)
}
