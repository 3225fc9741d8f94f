package rows

import (
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/recorder/internal/pgcopy"
)

func (b *Batch) addTrend(t *events.Trend) {
	w := &b.sampleTablesFor(&t.Envelope).trends
	for i := range t.Series {
		writeTrend(w, t, &t.Series[i])
	}
}

func writeTrend(w *pgcopy.Buffer, t *events.Trend, s *events.TrendSeries) {
	w.Row()
	w.Time("time", t.TimeUnixUS)
	w.Int("window_ms", t.WindowMS)

	w.Float("coverage", &s.Coverage)
	w.Float("mean_percent", s.MeanPercent)
	w.Float("peak_percent", s.PeakPercent)
	w.Float("level_percent", s.LevelPercent)
	w.Float("slope_percent_per_hour", s.SlopePercentPerHour)
	w.Float("forecast_percent", s.ForecastPercent)
	w.Float("forecast_error_percent", s.ForecastErrorPercent)

	w.OptionalInt("memory_used_bytes", s.MemoryUsedBytes)
	w.OptionalInt("memory_peak_bytes", s.MemoryPeakBytes)
	w.OptionalInt("memory_total_bytes", s.MemoryTotalBytes)
	w.Float("memory_growth_bytes_per_second", s.MemoryGrowthBytesPerSecond)
	w.Float("seconds_until_full", s.SecondsUntilFull)

	w.Bool("ended", s.Ended)
	w.Bool("simulated", t.Simulated)
	w.Bool("imported", t.Imported)

	w.Text("node", t.Node)
	w.Text("gpu_id", s.GPUID)
	w.OptionalText("workload", s.Workload)
	w.OptionalText("parent_gpu_id", s.ParentGPUID)
	w.OptionalText("health", (*string)(s.Health))
}
