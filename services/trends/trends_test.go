package trends

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/testkit"
	"github.com/gpuyard/gpuyard/libs/events"
)

// ticks measures a node every 20 s after base, from one step to another. The utilisation is the step's number.
func ticks(node string, base time.Time, from, to int) (all []events.Event) {
	source := events.NewSource("producer/" + node)

	for step := from; step <= to; step++ {
		all = append(all, &events.Measurement{
			Envelope: source.Next(events.TypeMeasurement, base.Add(time.Duration(step)*20*time.Second)),
			Node:     node,
			Devices: []events.Device{{
				GPUID:              node + "/0",
				IntervalMS:         new(int64(20_000)),
				ComputeUtilization: new(events.Percent(step)),
			}},
		})
	}
	return all
}

func start(t *testing.T, b *bus.Bus, silence time.Duration) (stop func()) {
	return testkit.Go(t, func(ctx context.Context) error {
		return Run(ctx, Config{Bus: b, Log: testkit.Log(t), Silence: silence})
	})
}

// next waits for a trend, and describes its first series.
func next(t *testing.T, trends <-chan *events.Trend) string {
	trend := testkit.Receive(t, trends)
	s := trend.Series[0]
	return fmt.Sprintf("%s mean %v level %v coverage %.2f", trend.Node, *s.MeanPercent, *s.LevelPercent, s.Coverage)
}

func hourAgo() time.Time { return time.Now().Add(-time.Hour).Truncate(time.Minute) }

func TestAStandbyCarriesOnInMidWindow(t *testing.T) {
	t.Parallel()
	b := testkit.Bus(t)
	base := hourAgo()
	trends := testkit.Events[*events.Trend](t, b, events.TypeTrend)

	stop := start(t, b, 0)
	first := ticks("a", base, 1, 5)
	require.NoError(t, b.Publish(t.Context(), first...))
	assert.Equal(t, "a mean 2 level 2 coverage 1.00", next(t, trends))

	start(t, b, 0)
	stop()

	// The first measurements come again. Without an id in the header, the stream cannot tell that they are repeats.
	for _, e := range first {
		body, err := events.Marshal(e)
		require.NoError(t, err)
		_, err = b.JetStream().Publish(t.Context(), events.Subject(e), body)
		require.NoError(t, err)
	}

	require.NoError(t, b.Publish(t.Context(), ticks("a", base, 6, 10)...))
	assert.Equal(t, "a mean 5 level 3.5 coverage 1.00", next(t, trends))
	assert.Equal(t, "a mean 8 level 5 coverage 1.00", next(t, trends))
}

func TestAWrongClockClosesNoOtherWindow(t *testing.T) {
	t.Parallel()
	b := testkit.Bus(t)
	base := hourAgo()
	trends := testkit.Events[*events.Trend](t, b, events.TypeTrend)
	start(t, b, 0)

	nextYear := base.AddDate(1, 0, 0)
	for _, batch := range [][]events.Event{
		ticks("a", base, 1, 2),
		ticks("b", nextYear, 1, 1),
		ticks("a", nextYear, 1, 1),
		ticks("a", base, 3, 4),
	} {
		require.NoError(t, b.Publish(t.Context(), batch...))
	}
	assert.Equal(t, "a mean 2 level 2 coverage 1.00", next(t, trends))
}

func TestAnImportGetsItsTrendsToTheLastWindow(t *testing.T) {
	t.Parallel()
	b := testkit.Bus(t)
	trends := testkit.Events[*events.Trend](t, b, events.TypeTrend)

	log := ticks("a", time.Unix(1_500_000_000, 0), 1, 4)
	for _, e := range log {
		e.Head().Imported = true
		e.Head().Sequence = nil
	}
	require.NoError(t, b.Publish(t.Context(), log...))

	start(t, b, 300*time.Millisecond)
	first := testkit.Receive(t, trends)
	assert.True(t, first.Imported)
	assert.Nil(t, first.Sequence)
	assert.Equal(t, "a mean 4 level 3 coverage 0.33", next(t, trends))
}

func TestItRidesOutNATSAndANewStream(t *testing.T) {
	t.Parallel()
	server := testkit.NATS(t)
	base := hourAgo()
	b := server.Bus()
	trends := testkit.Events[*events.Trend](t, b, events.TypeTrend)
	start(t, b, 0)

	require.NoError(t, b.Publish(t.Context(), ticks("a", base, 1, 4)...))
	assert.Equal(t, "a mean 2 level 2 coverage 1.00", next(t, trends))

	server.Stop()
	server.Start()
	more := ticks("a", base, 5, 7)
	testkit.Await(t, func() error { return b.Publish(t.Context(), more...) })
	assert.Equal(t, "a mean 5 level 3.5 coverage 1.00", next(t, trends))

	require.NoError(t, b.JetStream().DeleteStream(t.Context(), string(bus.Measurements)))
	more = ticks("a", base, 10, 13)
	testkit.Await(t, func() error { return b.Publish(t.Context(), more...) })
	for mean := 0.0; mean != 11; { // the window that was open may have gone with the stream
		mean = *testkit.Receive(t, trends).Series[0].MeanPercent
	}
}

func TestAWrongWindowIsRefused(t *testing.T) {
	assert.ErrorContains(t, Config{Window: time.Millisecond}.Check(), "window is 1ms")
}
