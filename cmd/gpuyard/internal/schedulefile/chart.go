package schedulefile

import (
	"fmt"
	"io"
	"math"
	"strings"

	"github.com/gpuyard/gpuyard/internal/render"
	"github.com/gpuyard/gpuyard/internal/units"
	"github.com/gpuyard/gpuyard/libs/schedule"
)

const barWidth = 40

// Chart draws each stage as a bar, split into fixed, retained and its own memory, and marks the peak.
func Chart(w io.Writer, p schedule.Projection) error {
	r := p.Record()
	table := render.Table{Columns: []string{"stage", "retained", "own", "total", "memory"}}
	add := func(name string, own, stage int64) {
		retained := stage - own - r.AttemptWideFixedBytes
		table.Add(render.Text(name), render.Bytes(retained), render.Bytes(own), render.Bytes(stage),
			render.Text(bar(r.AttemptWideFixedBytes, retained, stage, r.CompletePeakBytes)))
	}
	for _, o := range r.ProducerOccurrences {
		add(o.OccurrenceID, o.IsolatedPeakBytes, o.StagePeakBytes)
	}
	add("(consumer)", r.ConsumerAdditionalPeakBytes, r.ConsumerStagePeakBytes)
	if err := table.Write(w, render.FormatTable); err != nil {
		return err
	}
	_, err := fmt.Fprintf(w, "\n░ fixed, %s   ▒ retained by earlier stages   █ the stage's own\npeak %s (%d bytes), %s\n",
		units.FormatSize(r.AttemptWideFixedBytes), units.FormatSize(r.CompletePeakBytes), r.CompletePeakBytes, r.Fingerprint)
	return err
}

func bar(fixed, retained, stage, peak int64) string {
	cells := func(bytes int64) int { return int(math.Round(barWidth * float64(bytes) / float64(max(peak, 1)))) }
	a, b, c := cells(fixed), cells(fixed+retained), cells(stage)
	drawn := strings.Repeat("░", a) + strings.Repeat("▒", b-a) + strings.Repeat("█", c-b)
	if stage == peak {
		drawn += " ← peak"
	}
	return drawn
}
