package explain

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gpuyard/gpuyard/internal/query"
	"github.com/gpuyard/gpuyard/internal/units"
)

const (
	// sampleMargin is how far from a request a sample may be, and still speak for it.
	sampleMargin = 2 * time.Minute
	faultMargin  = 5 * time.Minute
	maxFaults    = 5
)

// hardware describes the worker's GPUs, a paragraph each, and then their faults.
func hardware(ctx context.Context, db *query.DB, r query.RoutingRecord) (paragraphs []string, err error) {
	if r.Worker == nil {
		return nil, nil
	}
	if len(r.GPUIDs) == 0 {
		return []string{"The worker's GPUs are unknown: run a producer on its machine, or list them in the router's config."}, nil
	}
	readings, err := db.GPUReadings(ctx, r.GPUIDs, r.Time, sampleMargin)
	if err != nil {
		return nil, err
	}
	for _, id := range r.GPUIDs {
		text := "GPU " + id + " has no measurement from that time."
		if i := slices.IndexFunc(readings, func(g query.GPUReading) bool { return g.GPUID == id }); i >= 0 {
			text = fmt.Sprintf("GPU %s, %s: %s.", id, relative(readings[i].Time, r.Time), reading(readings[i]))
		}
		paragraphs = append(paragraphs, text)
	}
	until := r.Time.Add(10 * time.Second) // a fault that broke the request may be seen a little later
	if r.LatencyMS != nil {
		until = until.Add(time.Duration(*r.LatencyMS) * time.Millisecond)
	}
	faults, err := db.GPUFaults(ctx, r.GPUIDs, r.Time.Add(-faultMargin), until, maxFaults)
	for _, f := range slices.Backward(faults) {
		paragraphs = append(paragraphs, faultText(f, r.Time))
	}
	return paragraphs, err
}

func reading(g query.GPUReading) string {
	var facts []string
	add := func(value *float64, format string) {
		if value != nil {
			facts = append(facts, fmt.Sprintf(format, *value))
		}
	}
	add(g.UtilizationPercent, "%.0f%% busy")
	if g.MemoryUsedBytes != nil && g.MemoryTotalBytes != nil {
		facts = append(facts, units.FormatSize(*g.MemoryUsedBytes)+" of "+units.FormatSize(*g.MemoryTotalBytes)+" in use")
	}
	add(g.PowerWatts, "%.0f W")
	add(g.TemperatureCelsius, "%.0f °C")
	if len(facts) == 0 {
		facts = []string{"no readings"}
	}
	if g.Health != nil {
		facts = append(facts, "health "+*g.Health)
	}
	return strings.Join(facts, ", ")
}

func faultText(f query.GPUFault, arrived time.Time) string {
	what := f.Kind
	if f.Kind == "xid" && f.Code != nil {
		what = fmt.Sprint("XID ", *f.Code)
	}
	if f.Detail != "" {
		what += " (" + strings.TrimSuffix(f.Detail, ".") + ")"
	}
	return fmt.Sprintf("GPU %s reported %s, %s.", f.GPUID, what, relative(f.Time, arrived))
}
