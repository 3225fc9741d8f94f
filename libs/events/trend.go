package events

// Trend sums up one node's measurements over one window, which ends at the event's time.
// Windows are aligned to 1970, and a sample counts wholly in the window of its time.
type Trend struct {
	Envelope
	// Node is the machine's name.
	Node string `json:"node"`
	// WindowMS is the window's length.
	WindowMS int64 `json:"window_ms"`
	// Untimely marks a window that did not arrive as it was measured: it was spooled, or its node's clock is wrong.
	// It drives no live decision.
	Untimely bool `json:"untimely,omitempty"`
	// Series has an entry for each GPU, and one for each workload on each GPU.
	// A very large node takes several events, each with whole GPUs.
	Series []TrendSeries `json:"series"`
}

func (t *Trend) route() (Type, string) { return TypeTrend, t.Node }

// TrendSeries is the trend of a GPU, or of one workload on it.
type TrendSeries struct {
	// GPUID names the GPU.
	GPUID string `json:"gpu_id"`
	// Workload is null for the GPU as a whole.
	Workload *string `json:"workload"`
	// Coverage is the measured share of the window, from 0 to 1.
	Coverage float64 `json:"coverage"`
	// MeanPercent is the utilisation, weighted by time.
	MeanPercent *float64 `json:"mean_percent"`
	// PeakPercent is the highest sample.
	PeakPercent *float64 `json:"peak_percent"`
	// LevelPercent is the mean, smoothed over windows.
	LevelPercent *float64 `json:"level_percent"`
	// SlopePercentPerHour is how fast the level changes.
	SlopePercentPerHour *float64 `json:"slope_percent_per_hour"`
	// ForecastPercent is the mean expected of the next window.
	ForecastPercent *float64 `json:"forecast_percent"`
	// ForecastErrorPercent is the mean absolute error of recent forecasts.
	ForecastErrorPercent *float64 `json:"forecast_error_percent"`
	// MemoryUsedBytes is the last sample.
	MemoryUsedBytes *int64 `json:"memory_used_bytes"`
	// MemoryPeakBytes is the highest sample.
	MemoryPeakBytes *int64 `json:"memory_peak_bytes"`
	// MemoryTotalBytes is the GPU's capacity.
	MemoryTotalBytes *int64 `json:"memory_total_bytes"`
	// MemoryGrowthBytesPerSecond is smoothed over windows.
	MemoryGrowthBytesPerSecond *float64 `json:"memory_growth_bytes_per_second"`
	// SecondsUntilFull is how long the GPU's free memory lasts at that growth. It is null unless memory grows steadily.
	SecondsUntilFull *float64 `json:"seconds_until_full"`

	// Ended marks a series that was missing from the window's last measurement, such as a workload that has
	// left the GPU.
	Ended bool `json:"ended,omitempty"`
	// Vendor made the GPU. It is set on a GPU's own series, as are the keys below.
	Vendor Vendor `json:"vendor,omitempty"`
	// Name is the GPU's model.
	Name *string `json:"name,omitempty"`
	// ParentGPUID is set on a MIG slice, which is never summed with its parent.
	ParentGPUID *string `json:"parent_gpu_id,omitempty"`
	// Health is the GPU's state at the window's last measurement.
	Health *Health `json:"health,omitempty"`
	// AllocatedTo lists the workloads that Kubernetes or Slurm had given the GPU at that measurement.
	AllocatedTo []string `json:"allocated_to,omitempty"`
}
