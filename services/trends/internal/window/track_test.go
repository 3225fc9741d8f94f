package window

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/gpuyard/gpuyard/libs/events"
)

var start = time.Unix(1_800_000_000, 0)

// tick is a measurement of one GPU, so many seconds after the start, with one process for each workload.
func tick(seconds, intervalS int64, percent float64, workloads ...string) *events.Measurement {
	m := &events.Measurement{Node: "n", Devices: []events.Device{{
		GPUID:              "n/0",
		IntervalMS:         new(intervalS * 1000),
		ComputeUtilization: new(events.Percent(percent)),
		MemoryUsed:         new(events.Bytes(percent)),
		MemoryTotalBytes:   new(int64(1000)),
		Health:             new(events.HealthOK),
	}}}
	m.TimeUnixUS = start.UnixMicro() + seconds*1e6
	m.ID = events.ContentID(fmt.Sprint(seconds))

	for _, workload := range workloads {
		m.Processes = append(m.Processes, events.Process{
			GPUID:              "n/0",
			Workload:           &workload,
			ComputeUtilization: new(events.Percent(10)),
			MemoryUsed:         new(events.Bytes(7)),
		})
	}
	return m
}

// feed adds measurements that were stored on time, and returns the trends that they close.
func feed(t *Track, ticks ...*events.Measurement) (trends []*events.Trend) {
	for i, m := range ticks {
		closed, _ := t.Add(m, m.Time(), uint64(i+1))
		trends = append(trends, closed...)
	}
	return trends
}

func newTrack() *Track { return NewTrack(Key{Node: "n"}, time.Minute, State{}) }

func TestAWindowIsSummedUp(t *testing.T) {
	trends := feed(newTrack(), tick(10, 10, 90, "a", "a", "b"), tick(60, 20, 30, "a"), tick(61, 1, 0))
	require.Len(t, trends, 1)
	assert.True(t, trends[0].Time().Equal(start.Add(time.Minute)))
	assert.False(t, trends[0].Untimely)
	require.Len(t, trends[0].Series, 3)

	gpu := trends[0].Series[0]
	a := trends[0].Series[1]
	b := trends[0].Series[2]
	assert.Equal(t, []float64{0.5, 50, 90}, []float64{gpu.Coverage, *gpu.MeanPercent, *gpu.PeakPercent})
	assert.Equal(t, []int64{30, 90}, []int64{*gpu.MemoryUsedBytes, *gpu.MemoryPeakBytes})
	assert.InDelta(t, 13.33, *a.MeanPercent, 1e-9)
	assert.Equal(t, []int64{7, 14}, []int64{*a.MemoryUsedBytes, *a.MemoryPeakBytes})
	assert.Equal(t, []bool{false, false, true}, []bool{gpu.Ended, a.Ended, b.Ended})
}

func TestALostGPUHasNullsAndNoCoverage(t *testing.T) {
	lost := tick(5, 5, 0)
	lost.Devices[0] = events.Device{GPUID: "n/0", IntervalMS: new(int64(5000)), Health: new(events.HealthLost)}
	trends := feed(newTrack(), lost, tick(65, 5, 0))
	assert.Equal(t, []events.TrendSeries{{GPUID: "n/0", Health: new(events.HealthLost)}}, trends[0].Series)
}

func TestSpooledWindowsAreUntimely(t *testing.T) {
	track := newTrack()
	track.Add(tick(5, 5, 1), start.Add(time.Hour), 1)
	trends, _ := track.Add(tick(65, 5, 1), start.Add(time.Hour), 2)
	assert.True(t, trends[0].Untimely)
}

func TestHistoryThatComesLateGetsItsTrends(t *testing.T) {
	track := newTrack()
	trends := feed(track, tick(605, 5, 1), tick(665, 5, 1), tick(5, 5, 20), tick(65, 5, 40), tick(670, 5, 3), tick(725, 5, 1))
	trends = append(trends, track.FlushBackfill(99)...)

	var got []string
	for _, trend := range trends {
		got = append(got, fmt.Sprint(trend.Time().Sub(start), " ", *trend.Series[0].LevelPercent, " ", trend.Untimely))
	}
	assert.Equal(t, []string{"11m0s 1 false", "1m0s 20 true", "12m0s 1.5 false", "2m0s 30 true"}, got)
}

func TestAClockAheadHasATrackOfItsOwn(t *testing.T) {
	assert.Equal(t, Key{Node: "n"}, KeyOf(tick(5, 5, 1), start))
	assert.Equal(t, Key{Node: "n", Ahead: true}, KeyOf(tick(3600, 5, 1), start))
}

func TestALargeNodeIsSplitIntoEventsThatFit(t *testing.T) {
	m := tick(5, 5, 1)
	for g := range 12 {
		id := fmt.Sprint(g, strings.Repeat("g", MaxName-2))
		m.Devices = append(m.Devices, events.Device{GPUID: id})
		for w := range maxWorkloadsPerGPU + 1 {
			m.Processes = append(m.Processes, events.Process{
				GPUID:              id,
				Workload:           new(fmt.Sprint(w, strings.Repeat("w", MaxName-3))),
				ComputeUtilization: new(events.Percent(1)),
				MemoryUsed:         new(events.Bytes(1)),
			})
		}
	}

	series := 0
	ids := map[string]bool{}
	trends := feed(newTrack(), m, tick(65, 5, 1))
	for _, trend := range trends {
		_, err := events.Marshal(trend)
		require.NoError(t, err)
		series += len(trend.Series)
		ids[trend.ID] = true
	}

	assert.Equal(t, maxSeries, series)
	assert.Len(t, ids, len(trends))
}

func TestRepeatsAndRestartsChangeNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		// The same measurements twice: clean has each once, and repeated has some of them again later.
		var clean, repeated []*events.Measurement
		at := int64(10_000)
		for range rapid.IntRange(1, 60).Draw(t, "ticks") {
			at += rapid.SampledFrom([]int64{7, 20, 20, 45, 200, -331}).Draw(t, "step")
			workloads := rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b"}), 0, 3).Draw(t, "workloads")
			clean = append(clean, tick(at, 5, float64(rapid.IntRange(0, 100).Draw(t, "percent")), workloads...))

			repeated = append(repeated, clean[len(clean)-1])
			if rapid.Bool().Draw(t, "repeat") {
				repeated = append(repeated, rapid.SampledFrom(clean).Draw(t, "again"))
			}
		}

		whole := newTrack()
		want := append(feed(whole, clean...), whole.Flush()...)

		track := newTrack()
		got := []*events.Trend{}
		for i, m := range repeated {
			closed, _ := track.Add(m, m.Time(), uint64(i))
			got = append(got, closed...)

			// A restart keeps only the stored state, and reads again from the oldest open window or earlier.
			if rapid.IntRange(0, 4).Draw(t, "restart") == 0 {
				stored, err := json.Marshal(track.State)
				require.NoError(t, err)
				from := rapid.Uint64Range(0, track.Oldest(uint64(i+1))).Draw(t, "position")
				track = newTrack()
				require.NoError(t, json.Unmarshal(stored, &track.State))

				for again := from; again <= uint64(i); again++ {
					closed, _ := track.Add(repeated[again], repeated[again].Time(), again)
					require.Empty(t, closed)
				}
			}
		}

		require.Equal(t, want, append(got, track.Flush()...))
	})
}

func TestEveryFigureOfATrendIsRoundedToHundredths(t *testing.T) {
	var ticks []*events.Measurement
	for minute := range int64(20) {
		m := tick(60*minute+1, 7, float64(minute*minute)/7, "a")
		m.Devices[0].MemoryUsed = new(events.Bytes(1000 * minute))
		m.Devices[0].MemoryTotalBytes = new(int64(1 << 20))
		ticks = append(ticks, m)
	}
	trends := feed(newTrack(), ticks...)
	require.NotNil(t, trends[len(trends)-1].Series[0].SecondsUntilFull)

	text, err := json.Marshal(trends)
	require.NoError(t, err)
	assert.NotRegexp(t, `\.\d{3}|:-0[,}]`, string(text))
}

func TestAWindowWithOneShortSampleStillCountsAsMeasured(t *testing.T) {
	trends := feed(NewTrack(Key{Node: "n"}, time.Hour, State{}), tick(10, 5, 50), tick(3610, 5, 50))
	assert.InDelta(t, 0.01, trends[0].Series[0].Coverage, 0)
}
