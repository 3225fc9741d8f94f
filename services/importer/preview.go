package importer

import (
	"cmp"
	"context"
	"io"

	"github.com/gpuyard/gpuyard/internal/render"
	"github.com/gpuyard/gpuyard/services/importer/internal/smilog"
)

// previewColumns names the cells of previewRow as the SQL views of samples name them.
var previewColumns = []string{
	"time", "gpu_id", "interval_ms", "utilization_percent", "memory_used_bytes", "memory_total_bytes",
	"power_watts", "temperature_celsius", "gpu_name", "process_id", "program",
}

// Preview prints the rows that Run would store. It publishes nothing, and does not call Config.Connect.
func Preview(ctx context.Context, c Config, out io.Writer, format render.Format) error {
	source, err := openSource(c)
	if err != nil {
		return err
	}
	defer source.file.Close()

	writer := render.NewWriter(out, format, previewColumns)
	summary, err := source.read(func(row *smilog.Row) error {
		writeErr := writer.Row(previewRow(row, c.Node)...)
		for i := range row.Processes {
			writeErr = cmp.Or(writeErr, writer.Row(previewRow(&row.Processes[i], c.Node)...))
		}
		return cmp.Or(ctx.Err(), writeErr)
	})

	// A log that fails before its first row prints nothing, not even the header.
	if err == nil || summary.Rows > 0 {
		flushErr := writer.Flush()
		err = cmp.Or(err, flushErr)
	}
	source.notes.finish(summary)
	return err
}

func previewRow(row *smilog.Row, node string) []render.Cell {
	return []render.Cell{
		render.Time(row.Time),
		render.Text(row.GPUID(node)),
		render.Maybe(row.IntervalMS(), render.Int),
		render.Maybe(row.UtilizationPercent, render.Float),
		render.Maybe(row.MemoryUsedBytes, render.Bytes),
		render.Maybe(row.MemoryTotalBytes, render.Bytes),
		render.Maybe(row.PowerWatts, render.Float),
		render.Maybe(row.TemperatureCelsius, render.Float),
		render.TextOrUnknown(row.Model),
		render.Maybe(row.ProcessID, render.Int),
		render.TextOrUnknown(row.Program),
	}
}
