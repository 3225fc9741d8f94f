package dcgm

import (
	"maps"
	"math"
	"slices"

	"github.com/gpuyard/gpuyard/internal/readings"
)

// metric says which reading a series gives, and in which unit. The zero unit is the reading's own.
type metric struct {
	reading *readings.Reading
	unit    readings.Unit
}

// metrics holds every name that is read.
var metrics = allMetrics()

func allMetrics() map[string]metric {
	all := map[string]metric{
		"DCGM_FI_DEV_FB_TOTAL": {readings.MemoryTotal, readings.Mebibytes},

		// The names since dcgm-exporter 4.9.
		"DCGM_FI_DEV_GPU_UTIL_RATIO":                {readings.Utilization, readings.Ratio},
		"DCGM_FI_DEV_MEMORY_UTIL_RATIO":             {readings.MemoryCopy, readings.Ratio},
		"DCGM_FI_DEV_ENC_UTIL_RATIO":                {readings.Encoder, readings.Ratio},
		"DCGM_FI_DEV_DEC_UTIL_RATIO":                {readings.Decoder, readings.Ratio},
		"DCGM_FI_DEV_FAN_SPEED_RATIO":               {readings.FanSpeed, readings.Ratio},
		"DCGM_FI_DEV_FB_USED_BYTES":                 {readings.MemoryUsed, readings.Bytes},
		"DCGM_FI_DEV_FB_FREE_BYTES":                 {readings.MemoryFree, readings.Bytes},
		"DCGM_FI_DEV_FB_RESERVED_BYTES":             {readings.MemoryReserved, readings.Bytes},
		"DCGM_FI_DEV_FB_CAPACITY_BYTES":             {readings.MemoryTotal, readings.Bytes},
		"DCGM_FI_DEV_BOARD_POWER_WATTS":             {readings.Power, readings.Watts},
		"DCGM_FI_DEV_GPU_ENERGY_JOULES_TOTAL":       {readings.Energy, readings.Joules},
		"DCGM_FI_DEV_GPU_TEMP_CELSIUS":              {readings.Temperature, readings.Celsius},
		"DCGM_FI_DEV_MEMORY_TEMP_CELSIUS":           {readings.MemoryTemperature, readings.Celsius},
		"DCGM_FI_DEV_SM_CLOCK_HERTZ":                {readings.SMClock, readings.Hertz},
		"DCGM_FI_DEV_MEMORY_CLOCK_HERTZ":            {readings.MemoryClock, readings.Hertz},
		"DCGM_FI_DEV_PCIE_REPLAY_TOTAL":             {readings.PCIeReplays, readings.Count},
		"DCGM_FI_DEV_ROW_REMAP_CORRECTABLE_TOTAL":   {readings.CorrectableRemaps, readings.Count},
		"DCGM_FI_DEV_ROW_REMAP_UNCORRECTABLE_TOTAL": {readings.UncorrectableRemaps, readings.Count},
		"DCGM_FI_DEV_ROW_REMAP_FAILED":              {readings.RemapFailed, readings.Code},
		"DCGM_FI_PROF_GR_ENGINE_UTIL_RATIO":         {readings.EngineActive, readings.Ratio},
		"DCGM_FI_PROF_SM_UTIL_RATIO":                {readings.SMActive, readings.Ratio},
		"DCGM_FI_PROF_TENSOR_UTIL_RATIO":            {readings.TensorActive, readings.Ratio},
		"DCGM_FI_PROF_DRAM_UTIL_RATIO":              {readings.DRAMActive, readings.Ratio},
	}

	// The names before it. Free memory has no place in an event, but the capacity follows from it.
	for _, row := range readings.All() {
		if row.DCGM.Name != "" && (row.Form != readings.MetricsOnly || row == readings.MemoryFree) {
			all[row.DCGM.Name] = metric{reading: row, unit: row.DCGM.Unit}
		}
	}
	return all
}

// Names lists the metrics that are read.
func Names() []string { return slices.Sorted(maps.Keys(metrics)) }

// slicesOwn lists the readings that a MIG slice has for itself. Under a slice's labels, any other is its card's.
var slicesOwn = []*readings.Reading{
	readings.MemoryUsed, readings.MemoryFree, readings.MemoryReserved, readings.MemoryTotal,
	readings.Utilization, readings.EngineActive, readings.SMActive, readings.SMOccupancy,
	readings.TensorActive, readings.DRAMActive,
}

// DCGM's values for "blank". Each is followed by three more, for "not found", "not supported" and "not permitted".
const (
	blankInt32 = 0x7ffffff0
	// leastLargeBlank is just under the blank of a float, 2^47, since VictoriaMetrics rounds a number of that many
	// digits. The blank of an int64 is above it.
	leastLargeBlank = 1.407e14
)

// convert returns a sample in its reading's unit. known is false for a blank, and for what no device can measure.
func (m metric) convert(sample float64) (value float64, known bool) {
	if sample >= leastLargeBlank || (sample >= blankInt32 && sample <= blankInt32+3) {
		return 0, false
	}

	value = sample
	if m.unit != (readings.Unit{}) {
		value = m.unit.Convert(sample, m.reading.Unit)
	}
	if m.unit == readings.Ratio {
		value = roundPercent(value)
	}
	return value, m.reading.Allows(value)
}

// roundPercent keeps the six decimals that the exporter gives a ratio, so that 0.07 is 7 and not 7.000000000000001.
func roundPercent(percent float64) float64 { return math.Round(percent*1e4) / 1e4 }
