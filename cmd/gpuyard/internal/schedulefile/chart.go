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

// barWidth is the number of characters in the bar of the peak.
const barWidth = 40

// Chart draws each stage as a bar, split into fixed, retained and its own memory, and marks the peak.
func Chart(out io.Writer, projection schedule.Projection) error {
	record := projection.Record()
	fixed := record.AttemptWideFixedBytes
	peak := record.CompletePeakBytes

	table := render.Table{Columns: []string{"stage", "retained", "own", "total", "memory"}}
	addStage := func(name string, own, total int64) {
		retained := total - own - fixed
		table.Add(
			render.Text(name),
			render.Bytes(retained),
			render.Bytes(own),
			render.Bytes(total),
			render.Text(bar(fixed, retained, total, peak)),
		)
	}
	for _, producer := range record.ProducerOccurrences {
		addStage(producer.OccurrenceID, producer.IsolatedPeakBytes, producer.StagePeakBytes)
	}
	addStage("(consumer)", record.ConsumerAdditionalPeakBytes, record.ConsumerStagePeakBytes)

	if err := table.Write(out, render.FormatTable); err != nil {
		return err
	}

	_, err := fmt.Fprintf(out, "\n░ fixed, %s   ▒ retained by earlier stages   █ the stage's own\npeak %s (%d bytes), %s\n",
		units.FormatSize(fixed), units.FormatSize(peak), peak, record.Fingerprint)
	return err
}

// bar draws one stage. It rounds where each part ends and not its length, so that equal totals give equal bars.
func bar(fixed, retained, total, peak int64) string {
	column := func(bytes int64) int { return int(math.Round(barWidth * float64(bytes) / float64(max(peak, 1)))) }
	fixedEnd := column(fixed)
	retainedEnd := column(fixed + retained)
	ownEnd := column(total)

	drawn := strings.Repeat("░", fixedEnd) +
		strings.Repeat("▒", retainedEnd-fixedEnd) +
		strings.Repeat("█", ownEnd-retainedEnd)
	if total == peak {
		drawn += " ← peak"
	}
	return drawn
}
