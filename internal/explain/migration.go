package explain

import (
	"fmt"
	"strings"
	"time"

	"github.com/gpuyard/gpuyard/internal/query"
	"github.com/gpuyard/gpuyard/internal/units"
	"github.com/gpuyard/gpuyard/libs/events"
)

// Migration tells a move's story from its steps, which must be in order, as a paragraph for each.
func Migration(steps []query.MigrationStep) (paragraphs []string) {
	if len(steps) == 0 {
		return nil
	}
	if steps[0].Simulated {
		paragraphs = append(paragraphs, "This move is simulated.")
	}
	for i := range steps {
		paragraphs = append(paragraphs, tellMoveStep(&steps[i]))
	}
	if next := awaitedOfMove(&steps[len(steps)-1]); next != "" {
		paragraphs = append(paragraphs, next)
	}
	return paragraphs
}

func tellMoveStep(s *query.MigrationStep) string {
	at := "At " + s.Time.UTC().Format("2006-01-02 15:04:05 MST")
	switch events.MigrationStep(s.Step) {
	case events.StepProposed:
		return at + " " + tellProposal(s)
	case events.StepStarted:
		return fmt.Sprintf("%s %s claimed the move.", at, moveText(s.Executor))
	case events.StepDone:
		return fmt.Sprintf("%s it was done. It took %s, and %s was predicted.", at, moveSeconds(s.MeasuredCostSeconds), moveSeconds(s.PredictedCostSeconds))
	case events.StepMeasured:
		return at + " the outcome was measured. " + tellOutcome(s)
	}
	return fmt.Sprintf("%s it %s: %s.", at, s.Step, strings.TrimSuffix(moveText(s.Detail), "."))
}

func tellProposal(s *query.MigrationStep) string {
	verb := "proposed"
	if s.Advice {
		verb = "advised"
	}
	told := fmt.Sprintf("the planner %s moving %s from %s to %s (policy %s, cause %s). The reason: %s. It expected a pause of %s",
		verb, moveText(s.Workload), moveText(s.FromGPUID), moveText(s.ToGPUID), moveText(s.Policy), moveText(s.Cause),
		strings.TrimSuffix(moveText(s.Reason), "."), moveSeconds(s.PredictedCostSeconds))
	if s.PredictedGainPercent != nil {
		told += fmt.Sprintf(", and a gain of %.1f%% of a GPU", *s.PredictedGainPercent)
	}
	if s.GrantID != nil && s.MemoryBytes != nil {
		told += fmt.Sprintf(". Grant %s reserved %s on the target", *s.GrantID, units.FormatSize(*s.MemoryBytes))
	}
	return told + "."
}

func tellOutcome(s *query.MigrationStep) (told string) {
	switch gain := s.MeasuredGainPercent; {
	case gain == nil:
		told = "Whether it helped is unknown, as its GPUs were not measured both before and after it."
	case *gain >= 0.05:
		told = fmt.Sprintf("It helped: overload on the two GPUs fell by %.1f%% of a GPU.", *gain)
	case *gain <= -0.05:
		told = fmt.Sprintf("It did not help with load: overload on the two GPUs rose by %.1f%% of a GPU.", -*gain)
	default:
		told = "Overload on the two GPUs did not change."
	}
	if s.WorkloadBeforePercent != nil && s.WorkloadAfterPercent != nil {
		told += fmt.Sprintf(" The workload's utilisation went from %.0f%% to %.0f%%.", *s.WorkloadBeforePercent, *s.WorkloadAfterPercent)
	}
	return told
}

func awaitedOfMove(last *query.MigrationStep) string {
	switch step := events.MigrationStep(last.Step); {
	case step == events.StepProposed && last.Advice:
		return "Nothing moves, as the planner runs without --execute."
	case step == events.StepProposed:
		return "No executor has claimed it yet."
	case step == events.StepStarted:
		return "The executor has not reported yet."
	case step == events.StepDone:
		return "The outcome follows once the target has been measured for horizon_windows."
	}
	return ""
}

func moveText(text *string) string {
	if text == nil {
		return "unknown"
	}
	return *text
}

func moveSeconds(seconds *float64) string {
	if seconds == nil {
		return "an unknown time"
	}
	return time.Duration(*seconds * float64(time.Second)).Round(100 * time.Millisecond).String()
}
