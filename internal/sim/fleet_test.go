package sim

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/gpuyard/gpuyard/libs/events"
)

var noon = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)

func TestTicksAreMarkedValidAndRepeatable(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		config := FleetConfig{
			Seed:  rapid.Int().Draw(t, "seed"),
			Nodes: rapid.IntRange(1, 6).Draw(t, "nodes"),
			GPUs:  rapid.IntRange(1, 8).Draw(t, "gpus"),
		}
		at := noon.Add(time.Duration(rapid.Int64Range(0, 3*86400).Draw(t, "second")) * time.Second)

		again := NewFleet(config).Tick(at, time.Minute)
		for i, e := range NewFleet(config).Tick(at, time.Minute) {
			require.True(t, e.Head().Simulated)
			again[i].Head().SourceRun = e.Head().SourceRun
			require.Equal(t, e, again[i])

			body, err := events.Marshal(e)
			require.NoError(t, err)
			_, err = events.Unmarshal(body, "")
			require.NoError(t, err)

			text, err := json.Marshal(e)
			require.NoError(t, err)
			require.NotRegexp(t, `(_percent"|"value"):\d+\.\d{3}`, string(text), "percentages are rounded to 0.01")
		}
	})
}

func TestTheSeedChangesTheReadings(t *testing.T) {
	devices := func(seed int) []events.Device {
		return NewFleet(FleetConfig{Seed: seed}).Tick(noon, time.Second)[0].(*events.Measurement).Devices
	}
	require.NotEqual(t, devices(1), devices(2))
}

func TestAnyDayHoldsEachFaultOnceAndOneMove(t *testing.T) {
	for _, end := range []time.Time{noon, noon.Add(-9 * time.Hour), noon.Add(7*time.Hour + 13*time.Second)} {
		f := NewFleet(FleetConfig{})
		var faults, lostTicks int
		for at := end.Add(-day + time.Minute); !at.After(end); at = at.Add(time.Minute) {
			for _, e := range f.Tick(at, time.Minute) {
				m, ok := e.(*events.Measurement)
				if !ok {
					faults++
					continue
				}

				if device := m.Devices[partFailing%defaultGPUs]; *device.Health == events.HealthLost {
					require.Nil(t, device.ComputeUtilization)
					lostTicks++
				}
			}
		}

		require.Len(t, dailyFaults, faults)
		require.Equal(t, 40, lostTicks)
		require.Len(t, f.Decisions(end.Add(-day), end), 9)
	}
}
