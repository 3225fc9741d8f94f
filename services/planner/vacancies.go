package planner

import (
	"context"
	"slices"
	"time"

	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/planner/internal/decide"
	"github.com/gpuyard/gpuyard/services/planner/internal/moves"
)

const (
	// maxEmptiedNodes bounds the nodes of which one round announces only that GPUs are emptied. The rest wait for the next.
	maxEmptiedNodes = 256
	// forgetVacancyAfter is how long a vacancy is kept once its GPUs are no longer heard of.
	forgetVacancyAfter = 30 * 24 * time.Hour
)

// announceVacancies stores each change, and then publishes an action for each GPU and node that it empties or reuses.
func (l *leader) announceVacancies(ctx context.Context, changed []decide.Vacancy) error {
	var unsent []moves.Vacancy // an earlier leader stored them
	for v := range l.store.Vacancies {
		if len(v.Unsent) > 0 {
			unsent = append(unsent, *v)
		}
	}
	if len(unsent)+len(changed) == 0 {
		return nil
	}

	// Moves go on without the stream of actions. Each round finds the same changes, until they are stored.
	if err := l.Bus.OpenFleet(ctx); err != nil {
		l.Log.Warn("emptied GPUs cannot be announced", "error", err)
		return nil
	}
	for _, v := range unsent {
		if err := l.publishActions(ctx, v); err != nil {
			return err
		}
	}

	now := time.Now()
	defer l.forgetVacancies(now)

	emptiedNodes := 0
	for _, present := range changed {
		actions := l.actions(l.store.Vacancy(present.Node).Vacancy, present, now)
		if actions[0].Kind == events.ActionEmptied {
			emptiedNodes++
			if emptiedNodes > maxEmptiedNodes || !l.store.HasRoomOn(present.Node) {
				continue
			}
		}

		v := moves.Vacancy{Vacancy: present, Changed: now, Unsent: actions}
		if err := l.store.PutVacancy(ctx, v); err != nil {
			return err
		}
		if err := l.publishActions(ctx, v); err != nil {
			return err
		}
	}
	return nil
}

// actions lists what has changed on a node. What is reused comes first, and the node is emptied only after its GPUs.
func (l *leader) actions(before, after decide.Vacancy, now time.Time) (actions []events.Action) {
	add := func(kind events.ActionKind, gpuID *string, reason string) {
		// Each has its own time, so that they keep their order in the database.
		envelope := l.source.Next(events.TypeAction, now.Add(time.Duration(len(actions))*time.Microsecond))
		envelope.Simulated = after.Simulated
		actions = append(actions, events.Action{
			Envelope: envelope,
			Node:     after.Node,
			GPUID:    gpuID,
			Kind:     kind,
			Outcome:  events.OutcomeDone,
			Actor:    serviceName,
			Reason:   reason,
		})
	}

	if before.Whole && !after.Whole {
		add(events.ActionReused, nil, "not all of its GPUs are empty any more")
	}
	for _, id := range before.GPUs {
		if !slices.Contains(after.GPUs, id) {
			add(events.ActionReused, &id, "it has work again, or work is moving to it")
		}
	}

	for _, id := range after.GPUs {
		if !slices.Contains(before.GPUs, id) {
			add(events.ActionEmptied, &id, "it has no work and no grant")
		}
	}
	if after.Whole && !before.Whole {
		add(events.ActionEmptied, nil, "all of its GPUs are empty")
	}
	return actions
}

// publishActions sends a vacancy's unsent actions, and then stores that they are sent.
func (l *leader) publishActions(ctx context.Context, v moves.Vacancy) error {
	batch := make([]events.Event, len(v.Unsent))
	for i := range v.Unsent {
		batch[i] = &v.Unsent[i]
	}
	if err := l.Bus.Publish(ctx, batch...); err != nil {
		return err
	}

	l.Log.Info("the emptied GPUs of a node have changed", "node", v.Node, "emptied", len(v.GPUs), "whole", v.Whole)
	v.Unsent = nil
	return l.store.PutVacancy(ctx, v)
}

// forgetVacancies drops those that hold no GPU, and those of nodes that have long been gone.
func (l *leader) forgetVacancies(now time.Time) {
	l.view.withFleet(func(f *decide.Fleet) {
		for v := range l.store.Vacancies {
			gone := now.Sub(v.Changed) > forgetVacancyAfter && !slices.ContainsFunc(v.GPUs, f.Knows)
			if len(v.Unsent) == 0 && (len(v.GPUs) == 0 || gone) {
				l.store.DropVacancy(v.Node)
			}
		}
	})
}
