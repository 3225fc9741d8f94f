package status

import (
	"context"
	"fmt"
	"time"

	"github.com/gpuyard/gpuyard/internal/query"
	"github.com/gpuyard/gpuyard/internal/units"
)

// checkUpkeep describes the recorder's upkeep and the bad readings. Each has a line only if there is something to say.
func checkUpkeep(ctx context.Context, db *query.DB) (parts []part) {
	upkeep, err := db.ListUpkeep(ctx)
	if err != nil {
		return []part{failed("upkeep", err)}
	}
	if len(upkeep) > 0 {
		parts = append(parts, describeUpkeep(upkeep))
	}

	bad, err := db.LatestBadReading(ctx)
	if err != nil {
		return append(parts, failed("readings", err))
	}
	for _, latest := range bad {
		detail := fmt.Sprintf("%s sent %s as %s, which is outside its range", latest.Sender, latest.Value, latest.Reading)
		result := part{name: "readings", detail: detail}
		result.warn("see gpuyard.bad_readings")
		parts = append(parts, result)
	}
	return parts
}

// describeUpkeep takes a list that has the failures first.
func describeUpkeep(upkeep []query.Upkeep) part {
	failing := 0
	waiting := map[string]int{} // by task
	for _, work := range upkeep {
		if work.Error != nil {
			failing++
		} else {
			waiting[work.Task]++
		}
	}
	if failing == 0 {
		detail := fmt.Sprintf("packing what an earlier release stored; partitions left: %d", waiting["upgrade"])
		if days := waiting["repair"]; days > 0 {
			detail = fmt.Sprintf("checking what an earlier release stored for numbers outside their range; days left: %d", days)
		}
		return part{name: "upkeep", state: ok, detail: detail}
	}

	oldest := upkeep[0]
	age := units.FormatSpan(time.Since(*oldest.FirstFailed).Round(time.Second))
	detail := fmt.Sprintf("%d failing, longest %s of %s, for %s (%s)", failing, oldest.Task, oldest.Subject, age, *oldest.Error)
	result := part{name: "upkeep", detail: detail}
	result.warn("see gpuyard.upkeep")
	return result
}
