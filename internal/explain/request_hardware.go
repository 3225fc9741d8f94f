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
	// sampleMargin is how long before or after a request a sample may have been taken, and still be quoted for it.
	sampleMargin = 2 * time.Minute
	// faultMarginBefore is how long before a request's arrival faults are listed.
	faultMarginBefore = 5 * time.Minute
	// faultMarginAfter is how long after its end they are: a fault that broke the request may be seen a little later.
	faultMarginAfter = 10 * time.Second
	maxFaults        = 5
)

// describeHardware describes the worker's GPUs, a paragraph each, and then their faults.
func describeHardware(ctx context.Context, db *query.DB, r query.RoutingRecord) (paragraphs []string, err error) {
	if r.Worker == nil {
		return nil, nil
	}
	if len(r.GPUIDs) == 0 {
		const advice = "The worker's GPUs are unknown: run a producer on its machine, or list them in the router's config."
		return []string{advice}, nil
	}

	readings, err := db.GPUReadings(ctx, r.GPUIDs, r.Time, sampleMargin)
	if err != nil {
		return nil, err
	}
	for _, id := range r.GPUIDs {
		text := "GPU " + id + " has no measurement from that time."
		if i := slices.IndexFunc(readings, func(g query.GPUReading) bool { return g.GPUID == id }); i >= 0 {
			when := relativeToArrival(readings[i].Time, r.Time)
			text = fmt.Sprintf("GPU %s, %s: %s.", id, when, describeReading(readings[i]))
		}
		paragraphs = append(paragraphs, text)
	}

	until := r.Time.Add(faultMarginAfter)
	if r.LatencyMS != nil {
		until = until.Add(time.Duration(*r.LatencyMS) * time.Millisecond)
	}
	faults, err := db.GPUFaults(ctx, r.GPUIDs, r.Time.Add(-faultMarginBefore), until, maxFaults)
	for _, fault := range slices.Backward(faults) {
		paragraphs = append(paragraphs, describeFault(fault, r.Time))
	}
	return paragraphs, err
}

// describeReading lists what is known of a GPU in one sample.
func describeReading(reading query.GPUReading) string {
	var facts []string
	add := func(value *float64, format string) {
		if value != nil {
			facts = append(facts, fmt.Sprintf(format, *value))
		}
	}

	add(reading.UtilizationPercent, "%.0f%% busy")
	if reading.MemoryUsedBytes != nil && reading.MemoryTotalBytes != nil {
		used := units.FormatSize(*reading.MemoryUsedBytes)
		total := units.FormatSize(*reading.MemoryTotalBytes)
		facts = append(facts, used+" of "+total+" in use")
	}
	add(reading.PowerWatts, "%.0f W")
	add(reading.TemperatureCelsius, "%.0f °C")

	if len(facts) == 0 {
		facts = []string{"no readings"}
	}
	if reading.Health != nil {
		facts = append(facts, "health "+*reading.Health)
	}
	return strings.Join(facts, ", ")
}

func faultName(kind string, code *int64) string {
	if kind == "xid" && code != nil {
		return fmt.Sprint("XID ", *code)
	}
	return kind
}

func describeFault(fault query.GPUFault, arrived time.Time) string {
	what := faultName(fault.Kind, fault.Code)
	if fault.Detail != "" {
		what += " (" + strings.TrimSuffix(fault.Detail, ".") + ")"
	}
	return fmt.Sprintf("GPU %s reported %s, %s.", fault.GPUID, what, relativeToArrival(fault.Time, arrived))
}
