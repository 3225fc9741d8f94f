package window

import "github.com/gpuyard/gpuyard/libs/events"

// maxMemoryBytes is far beyond any real GPU. It keeps a wrong reading from overflowing a sum.
const maxMemoryBytes = 1 << 50

// sample is the readings of one GPU, or of one workload on it, in one measurement.
type sample struct {
	load       float64 // utilisation, in percent
	hasLoad    bool
	memory     int64
	hasMemory  bool
	intervalMS *int64
}

// include adds a device's or a process's readings. It ignores those that are missing or impossible.
func (s *sample) include(load *events.Percent, memory *events.Bytes) {
	if load != nil && *load >= 0 { // false for NaN
		s.load = min(s.load+float64(*load), 100)
		s.hasLoad = true
	}

	if memory != nil && *memory >= 0 && *memory < maxMemoryBytes {
		s.memory = min(s.memory+int64(*memory), maxMemoryBytes)
		s.hasMemory = true
	}
}

// sums adds up the samples of one series in one window.
type sums struct {
	lastUS     int64   // the time of the latest sample
	measuredMS float64 // the time that had any reading

	loadMS       float64 // the time that had a utilisation
	weightedLoad float64 // each utilisation times its milliseconds
	peakLoad     float64

	memoryUS   int64 // the time of the latest memory reading; 0 if there was none
	memory     int64 // that reading
	peakMemory int64
}

// add weighs a sample by its interval, or by fallbackMS if it has none.
func (s *sums) add(v sample, timeUS int64, fallbackMS float64) {
	ms := fallbackMS
	if v.intervalMS != nil && *v.intervalMS > 0 {
		ms = float64(*v.intervalMS)
	}

	s.lastUS = max(s.lastUS, timeUS)
	if v.hasLoad || v.hasMemory {
		s.measuredMS += ms
	}

	if v.hasLoad {
		s.loadMS += ms
		s.weightedLoad += v.load * ms
		s.peakLoad = max(s.peakLoad, v.load)
	}

	if v.hasMemory {
		s.peakMemory = max(s.peakMemory, v.memory)
		if timeUS >= s.memoryUS {
			s.memoryUS = timeUS
			s.memory = v.memory
		}
	}
}

// series returns the sums as a trend has them. What was never read stays null.
func (s *sums) series(windowMS float64) events.TrendSeries {
	series := events.TrendSeries{Coverage: min(s.measuredMS/windowMS, 1)}

	if s.loadMS > 0 {
		series.MeanPercent = new(min(s.weightedLoad/s.loadMS, s.peakLoad)) // rounding must not put it above the peak
		series.PeakPercent = new(s.peakLoad)
	}
	if s.memoryUS > 0 {
		series.MemoryUsedBytes = new(s.memory)
		series.MemoryPeakBytes = new(s.peakMemory)
	}
	return series
}
