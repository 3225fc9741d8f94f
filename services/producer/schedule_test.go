package producer

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// ticked is one tick, with its times counted from the multiple of the interval before the start.
type ticked struct {
	at        time.Duration
	span      time.Duration
	published time.Duration
}

// runTicks starts a node some time after an instant, and has each tick's reading take as long as is given.
func runTicks(t *testing.T, node string, interval, start time.Duration, readings ...time.Duration) (ticks []ticked) {
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(interval - time.Duration(time.Now().UnixNano())%interval)
		origin := time.Now()
		time.Sleep(start)

		s := newSchedule(node, interval)
		for _, reading := range readings {
			time.Sleep(reading)
			at, span := s.stamp(time.Now())
			s.awaitTurn(t.Context())
			ticks = append(ticks, ticked{at: at.Sub(origin), span: span, published: time.Since(origin)})
			require.True(t, s.awaitTick(t.Context()))
		}
	})
	return ticks
}

func TestATickBearsItsInstantUnlessItsReadingWasSlow(t *testing.T) {
	const ms = time.Millisecond
	ticks := runTicks(t, "n1", 7000*ms, 6000*ms, 100*ms, 100*ms, 1750*ms, 1751*ms, 0, 16_000*ms, 0)

	var got [][2]time.Duration
	for _, tick := range ticks {
		got = append(got, [2]time.Duration{tick.at, tick.span})
	}
	assert.Equal(t, [][2]time.Duration{
		{6100 * ms, 7000 * ms},     // the first is at once
		{14_000 * ms, 7900 * ms},   // the instant at 7 s came too soon after it
		{21_000 * ms, 7000 * ms},   // just in time
		{29_751 * ms, 8751 * ms},   // just too late
		{35_000 * ms, 5249 * ms},   // what is left of that interval
		{58_000 * ms, 23_000 * ms}, // a driver that hangs
		{63_000 * ms, 5000 * ms},   // nothing is made up for the instants in between
	}, got)
	assert.Equal(t, ticks[0].at, ticks[0].published)
}

func TestNodesShareInstantsAndPublishInTurn(t *testing.T) {
	for interval, spread := range map[time.Duration]time.Duration{
		5 * time.Second:  2500 * time.Millisecond,
		10 * time.Minute: maxStagger,
	} {
		inFifth := make([]int, 5)
		for i := range 200 {
			second := runTicks(t, fmt.Sprint("gpu-", i), interval, time.Duration(i)*time.Millisecond, 0, 0)[1]
			require.Equal(t, interval, second.at)
			require.Less(t, second.published-second.at, spread)
			inFifth[5*(second.published-second.at)/spread]++
		}
		assert.Greater(t, slices.Min(inFifth), 20, inFifth)
	}
}

func TestAfterAStepOfTheClockATickHasTheTimeThatTheClockShows(t *testing.T) {
	for _, step := range []time.Duration{-time.Hour, -time.Second, 2 * time.Second, time.Hour} {
		s := newSchedule("n1", 5*time.Second)
		s.instant = time.Unix(1_800_000_000, 0)

		now := s.instant.Add(step + 10*time.Millisecond)
		at, _ := s.stamp(now)
		assert.Equal(t, now, at)

		next := s.nextInstant(now)
		assert.Zero(t, next.UnixNano()%int64(s.interval))
		assert.WithinRange(t, next, now.Add(s.interval/2), now.Add(s.interval*3/2))
	}
}

func TestAProducerThatStopsDoesNotWaitForItsTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSchedule("n1", time.Minute)
		require.NotZero(t, s.stagger)
		require.True(t, s.awaitTick(t.Context()))

		stopped, stop := context.WithCancel(t.Context())
		stop()
		s.awaitTurn(stopped)
		assert.Zero(t, time.Since(s.instant))
	})
}
