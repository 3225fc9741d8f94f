package explain

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gpuyard/gpuyard/internal/optional"
	"github.com/gpuyard/gpuyard/internal/query"
	"github.com/gpuyard/gpuyard/libs/events"
)

const (
	// maxActions is how many of a workload's latest actions its story has, and of its evacuations.
	maxActions = 20
	// actionsBefore is how far before a workload's first record they are looked for. A pod's predecessor left earlier.
	actionsBefore = 25 * time.Hour
)

// actionVerb says what an actor did to a workload, in three forms.
type actionVerb struct {
	did      string
	haveDone string
	toDo     string
}

var actionVerbs = map[events.ActionKind]actionVerb{
	events.ActionWarned:    {did: "warned its owner", haveDone: "warned its owner", toDo: "warn its owner"},
	events.ActionSpared:    {did: "withdrew the warning", haveDone: "withdrawn the warning", toDo: "withdraw the warning"},
	events.ActionReclaimed: {did: "reclaimed its GPUs", haveDone: "reclaimed its GPUs", toDo: "reclaim its GPUs"},
	events.ActionEvacuated: {did: "evacuated it", haveDone: "evacuated it", toDo: "evacuate it"},
	events.ActionLanded:    {did: "saw it run again", haveDone: "seen it run again", toDo: "see it run again"},
}

// readActions reads what executors did to the workload, and the planner's record of its evacuations.
func (s *Story) readActions(ctx context.Context, db *query.DB, since time.Time) error {
	since = since.Add(-actionsBefore)
	actions, err := db.WorkloadActions(ctx, s.Workload, s.Simulated, since, maxActions+1)
	if err != nil {
		return err
	}

	s.moreActions = len(actions) > maxActions
	for _, action := range slices.Backward(actions[:min(len(actions), maxActions)]) {
		action.Time = action.Time.UTC()
		action.Due = inUTC(action.Due)
		s.Actions = append(s.Actions, action)
	}

	s.evacuations, err = db.WorkloadEvacuations(ctx, s.Workload, s.Simulated, since, maxActions)
	return err
}

// describeActions has a paragraph for each action, and then for what only the planner's record adds.
func (s *Story) describeActions() (paragraphs []string) {
	for _, action := range s.Actions {
		if !s.landingIsRecorded(action) {
			paragraphs = append(paragraphs, s.describeAction(action))
		}
	}
	if s.moreActions {
		paragraphs = append(paragraphs, fmt.Sprintf("These are its latest %d actions. gpuyard.actions has all.", maxActions))
	}

	for _, move := range slices.Backward(s.evacuations) {
		paragraphs = append(paragraphs, s.describeEvacuation(move))
	}
	return paragraphs
}

// landingIsRecorded reports whether an action is a landing that the planner's record tells too, with its GPUs.
func (s *Story) landingIsRecorded(action query.ActionEntry) bool {
	return action.Kind == events.ActionLanded && slices.ContainsFunc(s.evacuations, func(move query.MoveEntry) bool {
		return move.MigrationID == optional.OrZero(action.MigrationID) && move.ToNode != nil
	})
}

func (s *Story) describeAction(action query.ActionEntry) string {
	verb, known := actionVerbs[action.Kind]
	if !known {
		what := " the action " + string(action.Kind)
		verb = actionVerb{did: "took" + what, haveDone: "taken" + what, toDo: "take" + what}
	}

	start := "At " + s.clock(action.Time) + " " + cmp.Or(action.Actor, "an executor")
	why := ": " + strings.TrimSuffix(action.Reason, ".")
	if action.Detail != nil {
		why += " (" + strings.TrimSuffix(*action.Detail, ".") + ")"
	}

	switch action.Outcome {
	case events.OutcomeDone:
		text := start + " " + verb.did + why + "."
		if action.Due != nil {
			text += " It could be reclaimed from " + s.clock(*action.Due) + "."
		}
		return text
	case events.OutcomeDryRun:
		return start + " would have " + verb.haveDone + why + ". That was a dry run, and changed nothing."
	}
	return start + " failed to " + verb.toDo + why + "."
}

// describeEvacuation says where an evacuation led. It is empty where the executor's actions say all that is known.
func (s *Story) describeEvacuation(move query.MoveEntry) string {
	proposal := fmt.Sprintf("At %s the planner proposed to evacuate it off GPU %s (move %s).",
		s.clock(move.Time), move.FromGPUID, move.MigrationID)

	switch {
	case move.Workload != s.Workload:
		return fmt.Sprintf("It took the place of %s, which was evacuated off GPU %s (move %s).",
			move.Workload, move.FromGPUID, move.MigrationID)
	case move.ToNode != nil:
		return fmt.Sprintf("After its evacuation off GPU %s it landed %s (move %s).",
			move.FromGPUID, describeLanding(move.ToNode, move.ToGPUIDs, move.ToWorkload), move.MigrationID)
	case move.Step == string(events.StepWaiting):
		return proposal + " It has left, and waits for its scheduler to place it."
	case move.Advice:
		return proposal + " That was advice, as the planner ran without --execute."
	case move.Executor == nil:
		return proposal + " No executor claimed that, which takes --execute and a workload that opted in."
	}
	return ""
}

// maxNamedGPUs bounds the GPUs that a landing's sentence names.
const maxNamedGPUs = 8

// describeLanding says where a scheduler placed evacuated work, to follow "it landed".
func describeLanding(node *string, gpuIDs []string, successor *string) string {
	text := "on " + orUnknown(node)
	if successor != nil {
		text += " as " + *successor
	}
	if len(gpuIDs) > 0 {
		text += ", with GPU " + strings.Join(gpuIDs[:min(len(gpuIDs), maxNamedGPUs)], ", GPU ")
	}
	if more := len(gpuIDs) - maxNamedGPUs; more > 0 {
		text += fmt.Sprintf(" and %d more", more)
	}
	return text
}
