package tail

import (
	"fmt"
	"strings"

	"github.com/gpuyard/gpuyard/internal/units"
	"github.com/gpuyard/gpuyard/libs/events"
)

// summarise returns an event's node or model, and a line about it.
func summarise(e events.Event) (key, summary string) {
	switch e := e.(type) {
	case *events.Measurement:
		busy := make([]string, len(e.Devices))
		for i, d := range e.Devices {
			busy[i] = known("%.0f%%", d.ComputeUtilization)
		}
		return e.Node, fmt.Sprintf("GPUs: %d [%s], processes: %d", len(e.Devices), strings.Join(busy, " "), len(e.Processes))
	case *events.Fault:
		return e.Node, fmt.Sprintf("%s %s (%s) on %s: %s", e.Kind, known("%d", e.Code), e.Class, known("%s", e.GPUID), e.Detail)
	case *events.Trend:
		return e.Node, fmt.Sprintf("%d series over %gs", len(e.Series), float64(e.WindowMS)/1000)
	case *events.Routing:
		return e.Model, fmt.Sprintf("%s %s on %s, first token %s, in all %s",
			e.RequestID, e.Status, known("%s", e.Worker), known("%.0f ms", e.TTFTMS), known("%.0f ms", e.LatencyMS))
	case *events.Grant:
		if e.GrantID == "" {
			return e.Node, fmt.Sprintf("%s %s %s", e.Action, strings.Join(e.GPUIDs, " "), e.Reason)
		}
		return e.Node, fmt.Sprintf("%s %s for %s %s %s", e.Action, units.FormatSize(e.GrantBytes), e.Workload, strings.Join(e.GPUIDs, " "), e.Reason)
	case *events.Migration:
		return e.Node, fmt.Sprintf("%s %s: %s from %s to %s", e.MigrationID, e.Step, e.Workload, e.FromGPUID, e.ToGPUID)
	}
	return "", ""
}

func known[T any](format string, value *T) string {
	if value == nil {
		return "-"
	}
	return fmt.Sprintf(format, *value)
}
