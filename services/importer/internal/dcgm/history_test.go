package dcgm

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/importer/internal/promapi"
)

const (
	gpu         = "Hostname=n UUID=GPU-a "
	utilization = "DCGM_FI_DEV_GPU_UTIL"
)

var start = time.Date(2025, 3, 2, 10, 0, 0, 0, time.UTC)

// series has one value at some seconds after start.
func series(name, labelText string, value float64, seconds ...int) promapi.Series {
	s := promapi.Series{Labels: parse(labelText + " __name__=" + name)}
	for _, second := range seconds {
		s.Samples = append(s.Samples, promapi.Sample{UnixMS: start.UnixMilli() + int64(second)*1000, Value: value})
	}
	return s
}

// assemble returns the measurements of the hour after start, from one of its blocks on.
func assemble(t require.TestingT, firstBlock int, all ...promapi.Series) (found []*events.Measurement) {
	from := start.Add(time.Duration(firstBlock) * Block)
	history := NewHistory("")
	history.run = "run"

	for _, s := range all {
		s.Samples = slices.DeleteFunc(slices.Clone(s.Samples), func(sample promapi.Sample) bool {
			return sample.UnixMS < from.Add(-Block).UnixMilli()
		})
		require.NoError(t, history.Add(s))
	}

	for block := from; block.Before(start.Add(time.Hour + Block)); block = block.Add(Block) {
		found = append(found, history.Take(block)...)
	}
	require.Empty(t, history.cards, "it forgets what it has given")
	require.Zero(t, history.ticks)
	return found
}

// devices returns those of the only measurement.
func devices(t *testing.T, all ...promapi.Series) []events.Device {
	found := assemble(t, 0, all...)
	require.Len(t, found, 1)
	return found[0].Devices
}

// intervals writes each tick of one card as its second, and the seconds that it stands for.
func intervals(t *testing.T, all ...promapi.Series) (ticks []string) {
	for _, m := range assemble(t, 0, all...) {
		length := "?"
		if ms := m.Devices[0].IntervalMS; ms != nil {
			length = fmt.Sprint(*ms / 1000)
		}
		ticks = append(ticks, fmt.Sprint(m.Time().Sub(start).Seconds(), ":", length))
	}
	return ticks
}

func TestBothGenerationsOfNamesGiveTheSameDevice(t *testing.T) {
	var older, newer []promapi.Series
	for _, pair := range []struct {
		oldName  string
		oldValue float64
		newName  string
		newValue float64
	}{
		{"DEV_GPU_UTIL", 7, "DEV_GPU_UTIL_RATIO", 0.07},
		{"DEV_MEM_COPY_UTIL", 29, "DEV_MEMORY_UTIL_RATIO", 0.29},
		{"DEV_ENC_UTIL", 3, "DEV_ENC_UTIL_RATIO", 0.03},
		{"DEV_DEC_UTIL", 4, "DEV_DEC_UTIL_RATIO", 0.04},
		{"DEV_FAN_SPEED", 55, "DEV_FAN_SPEED_RATIO", 0.55},
		{"DEV_FB_USED", 1024, "DEV_FB_USED_BYTES", 1 << 30},
		{"DEV_FB_FREE", 2048, "DEV_FB_FREE_BYTES", 2 << 30},
		{"DEV_FB_RESERVED", 512, "DEV_FB_RESERVED_BYTES", 512 << 20},
		{"DEV_POWER_USAGE", 71.5, "DEV_BOARD_POWER_WATTS", 71.5},
		{"DEV_TOTAL_ENERGY_CONSUMPTION", 1500, "DEV_GPU_ENERGY_JOULES_TOTAL", 1.5},
		{"DEV_GPU_TEMP", 40, "DEV_GPU_TEMP_CELSIUS", 40},
		{"DEV_MEMORY_TEMP", 41, "DEV_MEMORY_TEMP_CELSIUS", 41},
		{"DEV_SM_CLOCK", 1410, "DEV_SM_CLOCK_HERTZ", 1410e6},
		{"DEV_MEM_CLOCK", 1593, "DEV_MEMORY_CLOCK_HERTZ", 1593e6},
		{"DEV_PCIE_REPLAY_COUNTER", 5, "DEV_PCIE_REPLAY_TOTAL", 5},
		{"DEV_CORRECTABLE_REMAPPED_ROWS", 6, "DEV_ROW_REMAP_CORRECTABLE_TOTAL", 6},
		{"DEV_UNCORRECTABLE_REMAPPED_ROWS", 2, "DEV_ROW_REMAP_UNCORRECTABLE_TOTAL", 2},
		{"DEV_ROW_REMAP_FAILURE", 1, "DEV_ROW_REMAP_FAILED", 1},
		{"PROF_GR_ENGINE_ACTIVE", 0.11, "PROF_GR_ENGINE_UTIL_RATIO", 0.11},
		{"PROF_SM_ACTIVE", 0.12, "PROF_SM_UTIL_RATIO", 0.12},
		{"PROF_PIPE_TENSOR_ACTIVE", 0.13, "PROF_TENSOR_UTIL_RATIO", 0.13},
		{"PROF_DRAM_ACTIVE", 0.14, "PROF_DRAM_UTIL_RATIO", 0.14},
	} {
		older = append(older, series("DCGM_FI_"+pair.oldName, gpu+"DCGM_FI_DRIVER_VERSION=570.1", pair.oldValue, 0))
		newer = append(newer, series("DCGM_FI_"+pair.newName, gpu+"DCGM_FI_SYSTEM_DRIVER_VERSION=570.1", pair.newValue, 0))
	}

	d := devices(t, older...)[0]
	assert.Equal(t, d, devices(t, newer...)[0])
	assert.EqualValues(t, 7, *d.ComputeUtilization)
	assert.EqualValues(t, 3584<<20, *d.MemoryTotalBytes)
	assert.EqualValues(t, 1410, *d.SMClockMHz)
	assert.Equal(t, 1.5, *d.EnergyJoules)
	assert.Equal(t, "570.1", *d.DriverVersion)
	assert.Len(t, d.Readings, 11)
}

func TestABlankIsUnknownAndItsOwnerStillHoldsTheCard(t *testing.T) {
	for _, name := range Names() {
		for _, blank := range []float64{0x7ffffff0, 0x7ffffff3, 1 << 47, 1<<47 + 3, 140737488355000, 0x7ffffffffffffff0, -1000} {
			assert.Equal(t, []events.Device{{
				Vendor:           events.VendorNVIDIA,
				DeviceIdentifier: "GPU-a",
				GPUID:            "n/GPU-a",
				Allocations:      []events.Allocation{{Workload: "slurm:unknown/1", Source: "slurm"}},
			}}, devices(t, series(name, gpu+"hpc_job=1", blank, 0)), name)
		}
	}
}

func TestPodsThatShareACardGiveOneSampleWithTheCardsOwnValue(t *testing.T) {
	found := devices(t,
		series(utilization, gpu+"pod=b vgpu=1", 90, 0),
		series(utilization, gpu, 80, 0),
		series(utilization, gpu+"pod=a vgpu=0", 10, 0),
		series(utilization, gpu+"pod=a vgpu=2", 10, 0),
		series("DCGM_FI_DEV_POWER_USAGE", gpu+"pod=a vgpu=0", 300, 0),
		series("DCGM_FI_DEV_POWER_USAGE", gpu+"pod=b vgpu=1", 300, 0),
	)

	require.Len(t, found, 1)
	assert.EqualValues(t, 80, *found[0].ComputeUtilization)
	assert.Equal(t, 300.0, *found[0].PowerWatts)
	assert.Equal(t, []events.Allocation{
		{Workload: "k8s:unknown/a", Source: "kubernetes"},
		{Workload: "k8s:unknown/b", Source: "kubernetes"},
	}, found[0].Allocations)
}

func TestACardInMIGModeIsAsBusyAsItsSlices(t *testing.T) {
	const engine = "DCGM_FI_PROF_GR_ENGINE_ACTIVE"
	card := func(model string, more ...promapi.Series) events.Device {
		return devices(t, append(more,
			series(engine, gpu+"GPU_I_ID=1 GPU_I_PROFILE=2g.12gb modelName="+model, 0.7, 0),
			series(engine, gpu+"GPU_I_ID=1 GPU_I_PROFILE=2g.12gb GPU_CI_ID=0", 1, 0),
			series(engine, gpu+"GPU_I_ID=5 GPU_I_PROFILE=1g.6gb", 0, 0),
			series(utilization, gpu+"GPU_I_ID=5 GPU_I_PROFILE=1g.6gb", 0, 0),
		)...)[0]
	}

	assert.EqualValues(t, 20, *card("NVIDIA-A100").ComputeUtilization)
	assert.EqualValues(t, 35, *card("NVIDIA-A30").ComputeUtilization)
	assert.Nil(t, card("", series("DCGM_FI_DEV_FB_USED", gpu+"GPU_I_ID=6 GPU_I_PROFILE=1g.6gb", 5, 0)).ComputeUtilization)
}

func TestTheEnginesActivityStandsInForAMissingUtilization(t *testing.T) {
	engine := series("DCGM_FI_PROF_GR_ENGINE_ACTIVE", gpu, 0.4, 0)
	assert.EqualValues(t, 40, *devices(t, engine)[0].ComputeUtilization)
	assert.EqualValues(t, 55, *devices(t, engine, series(utilization, gpu, 55, 0))[0].ComputeUtilization)
}

func TestIntervals(t *testing.T) {
	at := func(labelText string, seconds ...int) promapi.Series {
		return series(utilization, gpu+labelText, 1, seconds...)
	}

	for name, c := range map[string]struct {
		series []promapi.Series
		want   []string
	}{
		"a lone sample stands for no known time": {
			series: []promapi.Series{at("", 0)},
			want:   []string{"0:?"},
		},
		"a break is unknown": {
			series: []promapi.Series{at("", 290, 320, 350, 379, 409, 500)},
			want:   []string{"290:30", "320:30", "350:30", "379:29", "409:30", "500:30"},
		},
		"a scrape every five minutes": {
			series: []promapi.Series{at("", 10, 310, 610)},
			want:   []string{"10:300", "310:300", "610:300"},
		},
		"new pods and a new exporter lose no sample": {
			series: []promapi.Series{at("instance=a pod=x", 0, 30), at("instance=a pod=y", 60), at("instance=b pod=y", 80, 110)},
			want:   []string{"0:30", "30:30", "60:30", "80:20", "110:30"},
		},
		"the second of a pair fills the breaks of the first": {
			series: []promapi.Series{at("replica=a", 0, 30, 60, 120, 150), at("replica=b", 10, 40, 70, 100, 130)},
			want:   []string{"0:30", "30:30", "60:30", "70:10", "100:30", "120:20", "150:30"},
		},
		"a break that passes for a cadence overlaps no earlier tick": {
			series: []promapi.Series{at("replica=a", 240, 270, 300, 660), at("replica=b", 360, 390)},
			want:   []string{"240:30", "270:30", "300:30", "360:30", "390:30", "660:270"},
		},
		"a pair that writes to one series": {
			series: []promapi.Series{at("", 0, 2, 30, 32, 60, 62)},
			want:   []string{"0:28", "2:2", "30:28", "32:2", "60:28", "62:2"},
		},
	} {
		assert.Equal(t, c.want, intervals(t, c.series...), name)
	}
}

// drawFleet draws two cards that up to three servers scrape, with breaks and changes of pod.
func drawFleet(r *rapid.T) (all []promapi.Series) {
	for replica := range rapid.IntRange(1, 3).Draw(r, "replicas") {
		cadence := rapid.SampledFrom([]int{15, 30, 60, 120}).Draw(r, "cadence")
		second := rapid.IntRange(0, 600).Draw(r, "offset")

		for range rapid.IntRange(1, 4).Draw(r, "runs") {
			var seconds []int
			for range rapid.IntRange(1, 25).Draw(r, "scrapes") {
				if second < 3600 {
					seconds = append(seconds, second)
				}
				second += cadence
			}
			second += cadence * rapid.IntRange(0, 6).Draw(r, "missed")

			for card := range 2 {
				labelText := fmt.Sprintf("Hostname=n gpu=%d replica=%d pod=p%d", card, replica, rapid.IntRange(0, 2).Draw(r, "pod"))
				all = append(all, series(utilization, labelText, float64(rapid.IntRange(0, 100).Draw(r, "value")), seconds...))
			}
		}
	}
	return all
}

func TestSeriesMayComeInAnyOrderAndAgain(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		all := drawFleet(r)
		again := rapid.Permutation(slices.Concat(all, all[:1])).Draw(r, "order")
		assert.Equal(r, assemble(r, 0, all...), assemble(r, 0, again...))
	})
}

func TestALaterStartGivesTheSameIDs(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		all := drawFleet(r)
		firstBlock := rapid.IntRange(1, 6).Draw(r, "firstBlock")

		ids := func(found []*events.Measurement) (ids []string) {
			for _, m := range found {
				if !m.Time().Before(start.Add(time.Duration(firstBlock) * Block)) {
					ids = append(ids, m.ID)
				}
			}
			return ids
		}
		assert.Equal(r, ids(assemble(r, 0, all...)), ids(assemble(r, firstBlock, all...)))
	})
}

func TestNoMomentOfACardCountsTwice(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		var previousUS int64
		for _, m := range assemble(r, 0, drawFleet(r)...) {
			require.Greater(r, m.TimeUnixUS, previousUS)
			if ms := m.Devices[0].IntervalMS; ms != nil {
				require.GreaterOrEqual(r, m.TimeUnixUS-*ms*1000, previousUS)
			}
			previousUS = m.TimeUnixUS
		}
	})
}

func TestAHugeNodeIsSplitIntoMeasurementsThatFit(t *testing.T) {
	var all []promapi.Series
	for card := range 300 {
		all = append(all, series(utilization, fmt.Sprint("Hostname=localhost gpu=", card), 1, 0))
	}
	for job := range 2 * maxOwners {
		all = append(all, series(utilization, fmt.Sprint("Hostname=localhost gpu=0 hpc_job=", job), 1, 0))
	}

	found := assemble(t, 0, all...)
	require.Len(t, found, 3)
	assert.Len(t, found[0].Devices[0].Allocations, maxOwners)
	assert.Len(t, slices.Concat(found[0].Devices, found[1].Devices, found[2].Devices), 300)
	assert.NotEqual(t, found[1].ID, found[2].ID)
}

func TestTooManyTicksAreRefused(t *testing.T) {
	history := NewHistory("")
	history.ticks = maxTicks - 1

	require.NoError(t, history.Add(series(utilization, gpu, 1, 0)))
	assert.ErrorContains(t, history.Add(series(utilization, gpu, 1, 0, 30)), "--selector")
}
