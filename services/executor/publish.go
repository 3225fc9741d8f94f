package executor

import (
	"context"
	"strconv"
	"sync"
	"time"

	"github.com/gpuyard/gpuyard/internal/eventtime"
	"github.com/gpuyard/gpuyard/internal/optional"
	"github.com/gpuyard/gpuyard/internal/retry"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/executor/internal/decide"
)

const (
	// jobQueue is how many of the scheduler's reports may wait to be published. Then its watch waits too.
	jobQueue = 256
	// watchPause follows a watch that has ended.
	watchPause = 5 * time.Second
)

// publish sends actions. One that is sent again is the same event.
func (s *service) publish(ctx context.Context, notes []decide.Note) error {
	var batch []events.Event
	for _, note := range notes {
		if len(note.Workloads) == 0 {
			batch = append(batch, s.actionOf(note, ""))
		}
		for _, workload := range note.Workloads {
			batch = append(batch, s.actionOf(note, workload))
		}
	}
	if err := s.Bus.Publish(ctx, batch...); err != nil {
		return err
	}

	for _, note := range notes {
		s.metrics.actions.WithLabelValues(string(note.Kind), string(note.Outcome)).Inc()
		s.Log.Info(string(note.Kind), "outcome", note.Outcome, "node", note.Node, "reason", note.Reason, "detail", note.Detail)
	}
	return nil
}

func (s *service) actionOf(note decide.Note, workload string) *events.Action {
	action := &events.Action{
		Envelope:    s.source.Next(events.TypeAction, note.Time),
		Node:        note.Node,
		GPUID:       optional.UnlessZero(note.GPUID),
		Kind:        note.Kind,
		Outcome:     note.Outcome,
		Actor:       s.actor,
		Workload:    optional.UnlessZero(workload),
		Reason:      note.Reason,
		Detail:      optional.UnlessZero(note.Detail),
		UserName:    optional.UnlessZero(note.UserName),
		Account:     optional.UnlessZero(note.Account),
		MigrationID: optional.UnlessZero(note.MigrationID),
		ToNode:      optional.UnlessZero(note.ToNode),
		DueUnixUS:   eventtime.UnixUS(note.Due),
	}

	action.ID = events.ContentID(s.actor, strconv.FormatInt(action.TimeUnixUS, 10), string(note.Kind), string(note.Outcome),
		note.Node, note.GPUID, workload, note.Reason, note.MigrationID)
	return action
}

// reportJobs publishes what the scheduler says of its jobs, until ctx ends. A new leader's watch begins with them all.
func (s *service) reportJobs(ctx context.Context) {
	queue := make(chan events.Event, jobQueue)
	var sending sync.WaitGroup
	defer sending.Wait()
	sending.Go(func() { s.sendJobs(ctx, queue) })

	report := func(job *events.Job) {
		job.Envelope = s.source.Next(events.TypeJob, time.Now())
		select {
		case queue <- job:
		case <-ctx.Done():
		}
	}

	lastProblem := ""
	for ctx.Err() == nil {
		err := s.driver.Watch(ctx, report)
		if err != nil && ctx.Err() == nil {
			s.metrics.watchFailures.Inc()
			if err.Error() != lastProblem {
				s.Log.Warn("the watch of the scheduler's jobs failed, and begins again", "error", err)
			}
			lastProblem = err.Error()
		}
		retry.Sleep(ctx, watchPause)
	}
}

// sendJobs publishes in batches, and holds each until the stream has it.
func (s *service) sendJobs(ctx context.Context, queue <-chan events.Event) {
	for {
		var batch []events.Event
		select {
		case job := <-queue:
			batch = append(batch, job)
		case <-ctx.Done():
			return
		}
		for range len(queue) {
			batch = append(batch, <-queue)
		}

		send := func() error { return s.Bus.Publish(ctx, batch...) }
		warn := func(err error) { s.Log.Warn("keeping job events until the stream takes them", "error", err) }
		if retry.Until(ctx, send, warn) == nil {
			s.metrics.jobs.Add(float64(len(batch)))
		}
	}
}
