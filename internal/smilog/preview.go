package smilog

import (
	"github.com/gpuyard/gpuyard/internal/render"
)

// PreviewColumns name the cells of Preview, as the views of samples do.
func PreviewColumns() []string {
	return []string{"time", "gpu_id", "interval_ms", "utilization_percent", "memory_used_bytes", "memory_total_bytes",
		"power_watts", "temperature_celsius", "gpu_name", "process_id", "program"}
}

// Preview shows what an import of the row would store.
func (r *Row) Preview(node string) []render.Cell {
	return []render.Cell{
		render.Time(r.Time), render.Text(node + "/" + r.Identifier()), render.Maybe(r.intervalMS(), render.Int),
		render.Maybe(r.UtilizationPercent, render.Float), render.Maybe(r.MemoryUsedBytes, render.Bytes), render.Maybe(r.MemoryTotalBytes, render.Bytes),
		render.Maybe(r.PowerWatts, render.Float), render.Maybe(r.TemperatureCelsius, render.Float), render.Maybe(optional(r.Model), render.Text),
		render.Maybe(r.ProcessID, render.Int), render.Maybe(optional(r.Program), render.Text),
	}
}
