package importer

import (
	"cmp"
	"context"
	"io"

	"github.com/gpuyard/gpuyard/internal/render"
	"github.com/gpuyard/gpuyard/libs/events"
)

// deviceColumns names the cells of deviceRow as the SQL views of samples name them.
var deviceColumns = []string{
	"time", "gpu_id", "interval_ms", "utilization_percent", "memory_used_bytes", "memory_total_bytes",
	"power_watts", "temperature_celsius", "gpu_name", "workloads",
}

// PreviewPrometheus prints the rows that RunPrometheus would store. It publishes nothing, and does not call Connect.
func PreviewPrometheus(ctx context.Context, c PrometheusConfig, out io.Writer, format render.Format) error {
	source, err := c.open()
	if err != nil {
		return err
	}

	writer := render.NewWriter(out, format, deviceColumns)
	err = source.read(ctx, source.Since, func(next batch) error {
		source.count(next)
		for _, m := range next.measurements {
			for i := range m.Devices {
				if err := writer.Row(deviceRow(m, &m.Devices[i])...); err != nil {
					return err
				}
			}
		}
		return nil
	})

	// An import that fails before its first row prints nothing, not even the header.
	if source.summary.Rows == 0 {
		return cmp.Or(err, source.nothingFound())
	}
	flushErr := writer.Flush()
	source.notes.finish(source.summary, source.history.Unnamed)
	return cmp.Or(err, flushErr)
}

func deviceRow(m *events.Measurement, d *events.Device) []render.Cell {
	var workloads []string
	for _, a := range d.Allocations {
		workloads = append(workloads, a.Workload)
	}

	return []render.Cell{
		render.Time(m.Time()),
		render.Text(d.GPUID),
		render.Maybe(d.IntervalMS, render.Int),
		render.Maybe((*float64)(d.ComputeUtilization), render.Float),
		render.Maybe((*int64)(d.MemoryUsed), render.Bytes),
		render.Maybe(d.MemoryTotalBytes, render.Bytes),
		render.Maybe(d.PowerWatts, render.Float),
		render.Maybe(d.TemperatureCelsius, render.Float),
		render.Maybe(d.Name, render.Text),
		render.List(workloads),
	}
}
