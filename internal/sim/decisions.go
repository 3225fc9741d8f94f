package sim

import (
	"time"

	"github.com/gpuyard/gpuyard/libs/events"
)

// movedJobBytes is the memory that the moved job is granted.
const movedJobBytes = 30 << 30

// Decisions returns the grants and the move that explain the first group's daily moved job,
// after one time and up to another at most a day later. They stand in for what admission and
// the planner would have published. The fleet must have the default size.
func (f *Fleet) Decisions(after, until time.Time) (found []events.Event) {
	source := f.nodes[partMoveSource/defaultGPUs].gpus[partMoveSource%defaultGPUs]

	// A span of a day can touch the last two runs of the job.
	starts := []time.Time{lastAt(source, movedJobAt, until.Add(-day)), lastAt(source, movedJobAt, until)}
	for _, start := range starts {
		for _, e := range f.movedJobEvents(f.gpuAt(source, start)) {
			if at := e.Head().Time(); at.After(after) && !at.After(until) {
				found = append(found, e)
			}
		}
	}
	return found
}

// movedJobEvents returns every grant and migration event of one run of the moved job, in order of time.
func (f *Fleet) movedJobEvents(start gpuAt) []events.Event {
	job := start.movedJob()
	moved := start.at.Add(moveAt - movedJobAt)
	targetGranted := moved.Add(-2 * time.Second)
	nodeName, from := f.GPU(partMoveSource)
	_, to := f.GPU(partMoveTarget)
	migrationID := events.ContentID("sim move", job.workload)

	grant := func(action string, at time.Time, onTarget bool) events.Event {
		g := &events.Grant{
			Envelope:      f.envelope(events.TypeGrant, at, start.grantID(onTarget), action),
			Node:          nodeName,
			Action:        action,
			GrantID:       start.grantID(onTarget),
			GPUIDs:        []string{from},
			GPUCount:      1,
			GrantBytes:    movedJobBytes,
			Workload:      job.workload,
			UserName:      job.user,
			Movable:       true,
			GrantedUnixUS: new(start.at.UnixMicro()),
			WaitMS:        new(int64(0)),
		}

		if onTarget {
			g.GPUIDs = []string{to}
			g.MigrationID = &migrationID
			g.GrantedUnixUS = new(targetGranted.UnixMicro())
		}
		if action == events.GrantReleased {
			g.PeakUsedBytes = &job.bytes
		}
		return g
	}

	step := func(step events.MigrationStep, at time.Time) events.Event {
		m := &events.Migration{
			Envelope:             f.envelope(events.TypeMigration, at, migrationID, string(step)),
			Node:                 nodeName,
			ToNode:               nodeName,
			MigrationID:          migrationID,
			Step:                 step,
			Workload:             job.workload,
			FromGPUID:            from,
			ToGPUID:              to,
			Policy:               "payoff",
			Cause:                events.CauseLoad,
			GrantID:              new(start.grantID(true)),
			MemoryBytes:          movedJobBytes,
			Reason:               "its GPU has been full for two hours, and the next one is free",
			PredictedGainPercent: new(18.0),
			PredictedCostSeconds: new(movePause.Seconds()),
		}
		fillOutcome(m)
		return m
	}

	return []events.Event{
		grant(events.GrantGranted, start.at, false),
		grant(events.GrantGranted, targetGranted, true),
		step(events.StepProposed, moved.Add(-time.Second)),
		step(events.StepStarted, moved),
		grant(events.GrantAdopted, moved.Add(movePause-time.Second), true),
		grant(events.GrantReleased, moved.Add(movePause), false),
		step(events.StepDone, moved.Add(movePause)),
		step(events.StepMeasured, moved.Add(15*time.Minute)),
		grant(events.GrantReleased, start.at.Add(movedJobFor), true),
	}
}

// fillOutcome adds what is known of a move at its step. Each step knows all that the earlier ones did.
func fillOutcome(m *events.Migration) {
	switch m.Step {
	case events.StepMeasured:
		m.MeasuredGainPercent = new(20.0) // the source falls from 100% to under the threshold of 80%
		fallthrough
	case events.StepDone:
		m.MeasuredCostSeconds = new(movePause.Seconds())
		fallthrough
	case events.StepStarted:
		m.Executor = new("simulated run")
	}
}
