// Package forecast smooths one series from window to window. It is pure, and is shared by the trends
// service and the migration replay, so that a replayed planner sees what a live one would.
//
// The forecast is the smoothed level. On production traces, extending a slope forecasts worse.
package forecast

import (
	"math"
	"time"

	"github.com/gpuyard/gpuyard/libs/events"
)

const (
	loadAlpha   = 0.1 // the weight of the newest window in the level, slope and error
	memoryAlpha = 0.2 // the same for memory growth
	steadyRises = 6   // rises without a real fall, after which memory counts as growing steadily
	leastGrowth = 1   // bytes a second; below it, growth has died away
)

// State is all that a series remembers. The zero value has seen nothing. Its JSON is stored, so keep the keys.
type State struct {
	Loads  int     `json:"n,omitempty"` // windows that had a mean
	LoadUS int64   `json:"t,omitempty"` // the end of the last of them
	Level  float64 `json:"l,omitempty"`
	Slope  float64 `json:"s,omitempty"`
	Error  float64 `json:"e,omitempty"`

	Memories int     `json:"mn,omitempty"` // windows that had a memory reading
	MemoryUS int64   `json:"mt,omitempty"`
	Memory   int64   `json:"m,omitempty"`
	Growth   float64 `json:"g,omitempty"`
	Rises    int     `json:"r,omitempty"`
}

// Advance takes in a window's MeanPercent and MemoryUsedBytes, and fills in the series' smoothed keys.
// freeBytes is what the GPU has left, or nil if that is unknown. Windows must come in order.
func (s *State) Advance(series *events.TrendSeries, endUS int64, freeBytes *int64) {
	if series.MeanPercent != nil {
		s.addLoad(*series.MeanPercent, endUS)
		series.LevelPercent, series.ForecastPercent = new(s.Level), new(s.Level)
		if s.Loads > 1 {
			series.SlopePercentPerHour, series.ForecastErrorPercent = new(s.Slope), new(s.Error)
		}
	}
	if series.MemoryUsedBytes == nil {
		return
	}
	s.addMemory(*series.MemoryUsedBytes, endUS)
	if s.Memories > 1 {
		series.MemoryGrowthBytesPerSecond = new(s.Growth)
	}
	if freeBytes != nil && s.Rises >= steadyRises && s.Growth >= leastGrowth {
		series.SecondsUntilFull = new(float64(max(*freeBytes, 0)) / s.Growth)
	}
}

func (s *State) addLoad(mean float64, endUS int64) {
	s.Loads++
	miss := mean - s.Level
	change := weight(loadAlpha, s.Loads) * miss
	s.Level += change
	if s.Loads > 1 {
		w := weight(loadAlpha, s.Loads-1)
		s.Error += w * (math.Abs(miss) - s.Error)
		s.Slope += w * (change/span(s.LoadUS, endUS).Hours() - s.Slope)
	}
	s.LoadUS = endUS
}

func (s *State) addMemory(bytes, endUS int64) {
	s.Memories++
	if s.Memories > 1 {
		rate := float64(bytes-s.Memory) / span(s.MemoryUS, endUS).Seconds()
		if rate > 0 {
			s.Rises++
		} else if rate < -max(s.Growth, 0)/2 {
			s.Rises = 0
		}
		s.Growth += weight(memoryAlpha, s.Memories-1) * (rate - s.Growth)
	}
	s.Memory, s.MemoryUS = bytes, endUS
}

// weight makes the first values a plain average, so that the very first does not linger.
func weight(alpha float64, n int) float64 { return max(alpha, 1/float64(n)) }

func span(fromUS, toUS int64) time.Duration {
	return time.Duration(max(toUS-fromUS, 1)) * time.Microsecond
}
