package sim

import (
	"time"

	"github.com/gpuyard/gpuyard/libs/events"
)

// Decisions returns the grants and the move that explain the first troupe's daily moved job, after one time and up to
// another at most a day later. They stand in for what admission and the planner would have published.
// The fleet must have the default size.
func (f *Fleet) Decisions(after, until time.Time) (found []events.Event) {
	source := f.nodes[partMoveSource/4].gpus[partMoveSource%4]
	for _, began := range []time.Time{lastAt(source, movedJobAt, until.Add(-day)), lastAt(source, movedJobAt, until)} {
		for _, e := range f.story(f.moment(source, began)) {
			if at := e.Head().Time(); at.After(after) && !at.After(until) {
				found = append(found, e)
			}
		}
	}
	return found
}

func (f *Fleet) story(start moment) []events.Event {
	job, moved := start.movedJob(), start.at.Add(moveAt-movedJobAt)
	nodeName, from := f.GPU(partMoveSource)
	_, to := f.GPU(partMoveTarget)
	migrationID := events.ContentID("sim move", job.workload)
	grant := func(action string, at time.Time, onTarget bool) events.Event {
		g := &events.Grant{
			Envelope: f.envelope(events.TypeGrant, at, start.grantID(onTarget), action), Node: nodeName, Action: action,
			GrantID: start.grantID(onTarget), GPUIDs: []string{from}, GPUCount: 1, GrantBytes: 30 << 30,
			Workload: job.workload, UserName: job.user, Movable: true, GrantedUnixUS: new(start.at.UnixMicro()), WaitMS: new(int64(0)),
		}
		if onTarget {
			g.GPUIDs, g.MigrationID, g.GrantedUnixUS = []string{to}, &migrationID, new(moved.Add(-2*time.Second).UnixMicro())
		}
		if action == events.GrantReleased {
			g.PeakUsedBytes = &job.bytes
		}
		return g
	}
	step := func(step events.MigrationStep, at time.Time) events.Event {
		m := &events.Migration{
			Envelope: f.envelope(events.TypeMigration, at, migrationID, string(step)), Node: nodeName, ToNode: nodeName,
			MigrationID: migrationID, Step: step, Workload: job.workload, FromGPUID: from, ToGPUID: to, Policy: "payoff",
			Cause: events.CauseLoad, GrantID: new(start.grantID(true)), MemoryBytes: 30 << 30,
			Reason:               "its GPU has been full for two hours, and the next one is free",
			PredictedGainPercent: new(18.0), PredictedCostSeconds: new(movePause.Seconds()),
		}
		m.Executor, m.MeasuredCostSeconds, m.MeasuredGainPercent = outcome(step)
		return m
	}
	return []events.Event{
		grant(events.GrantGranted, start.at, false),
		grant(events.GrantGranted, moved.Add(-2*time.Second), true),
		step(events.StepProposed, moved.Add(-time.Second)),
		step(events.StepStarted, moved),
		grant(events.GrantAdopted, moved.Add(movePause-time.Second), true),
		grant(events.GrantReleased, moved.Add(movePause), false),
		step(events.StepDone, moved.Add(movePause)),
		step(events.StepMeasured, moved.Add(15*time.Minute)),
		grant(events.GrantReleased, start.at.Add(movedJobFor), true),
	}
}

// outcome is what a move knows at a step. The source falls from 100% to under the threshold of 80%.
func outcome(step events.MigrationStep) (executor *string, costSeconds, gainPercent *float64) {
	switch step {
	case events.StepMeasured:
		gainPercent = new(20.0)
		fallthrough
	case events.StepDone:
		costSeconds = new(movePause.Seconds())
		fallthrough
	case events.StepStarted:
		executor = new("simulated run")
	}
	return executor, costSeconds, gainPercent
}
