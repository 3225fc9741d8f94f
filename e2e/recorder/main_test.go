// Package recorder_test runs the recorder as a process, against servers that it kills, restores and overfills.
package recorder_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/sim"
	"github.com/gpuyard/gpuyard/internal/testkit"
	"github.com/gpuyard/gpuyard/libs/events"
)

func TestMain(m *testing.M) { testkit.Main(m) }

const (
	interval   = 5 * time.Second
	gpus       = 8    // on each node
	benchNodes = 1250 // 10,000 GPUs
)

func startRecorder(t testing.TB, natsURL, databaseURL string, args ...string) *testkit.Process {
	command := []string{"recorder", "--nats-url", natsURL, "--database-url", databaseURL}
	return testkit.Start(t, append(command, args...)...)
}

// measurements returns a simulated fleet's measurements at one tick.
func measurements(fleet *sim.Fleet, start time.Time, tick int) (all []events.Event) {
	for _, e := range fleet.Tick(start.Add(time.Duration(tick)*interval), interval) {
		if e.Head().Type == events.TypeMeasurement {
			all = append(all, e)
		}
	}
	return all
}

// awaitDrained waits until the recorders have acknowledged every measurement.
func awaitDrained(t testing.TB, b *bus.Bus) {
	t.Helper()
	testkit.Await(t, func() error {
		state, err := b.State(t.Context(), bus.Measurements)
		if err == nil && state.Unrecorded > 0 {
			return fmt.Errorf("%d events are not recorded", state.Unrecorded)
		}
		return err
	})
}

// limitStream sets the measurement stream's size, as an operator would.
func limitStream(t testing.TB, b *bus.Bus, maxBytes int64) {
	stream, err := b.JetStream().Stream(t.Context(), string(bus.Measurements))
	require.NoError(t, err)
	config := stream.CachedInfo().Config
	config.MaxBytes = maxBytes
	_, err = b.JetStream().UpdateStream(t.Context(), config)
	require.NoError(t, err)
}
