package forecast

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/libs/events"
)

// play advances one series by a minute for each value, and returns the last window.
// A value is the mean in percent, and also the memory in units of 600 bytes. The GPU has 6,000 bytes free.
func play(values ...float64) (last events.TrendSeries) {
	var s State
	for i, v := range values {
		last = events.TrendSeries{MeanPercent: &v, MemoryUsedBytes: new(int64(v * 600))}
		s.Advance(&last, int64(i+1)*60e6, new(int64(6000)))
	}
	return last
}

func TestOneWindowHasNoSlopeErrorOrGrowth(t *testing.T) {
	s := play(40)
	assert.InDelta(t, 40, *s.ForecastPercent, 0)
	assert.Nil(t, s.SlopePercentPerHour)
	assert.Nil(t, s.ForecastErrorPercent)
	assert.Nil(t, s.MemoryGrowthBytesPerSecond)
}

func TestTheFirstWindowsAreAveraged(t *testing.T) {
	s := play(10, 30)
	assert.InDelta(t, 20, *s.LevelPercent, 1e-9)
	assert.InDelta(t, 20, *s.ForecastErrorPercent, 1e-9)
	assert.InDelta(t, 600, *s.SlopePercentPerHour, 1e-9)
}

func TestARampGivesItsSlopeAndTheTimeLeft(t *testing.T) {
	var ramp []float64
	for i := range 100 {
		ramp = append(ramp, float64(i))
	}

	s := play(ramp...)
	assert.InDelta(t, 60, *s.SlopePercentPerHour, 0.1)
	assert.InDelta(t, 10, *s.MemoryGrowthBytesPerSecond, 1e-9)
	require.NotNil(t, s.SecondsUntilFull)
	assert.InDelta(t, 600, *s.SecondsUntilFull, 1e-6)
}

func TestOnlySteadyGrowthHasATimeLeft(t *testing.T) {
	assert.Nil(t, play(0, 0, 0, 50, 50).SecondsUntilFull, "one step")
	assert.Nil(t, play(1, 2, 3, 4, 5, 6, 7, 1, 2).SecondsUntilFull, "a sawtooth")
	assert.NotNil(t, play(1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 6, 7, 7).SecondsUntilFull, "stairs")
}

func TestUnknownStaysNull(t *testing.T) {
	s := State{Loads: 5, Level: 30}
	var series events.TrendSeries
	s.Advance(&series, 1, nil)
	assert.Equal(t, events.TrendSeries{}, series)
}
