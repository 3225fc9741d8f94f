package job

import (
	"context"
	"syscall"
	"time"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/eventtime"
	"github.com/gpuyard/gpuyard/internal/optional"
	"github.com/gpuyard/gpuyard/libs/client/grants"
	"github.com/gpuyard/gpuyard/libs/events"
)

// recordTimeout bounds the one attempt to publish a job event. It is under finishTimeout, so the exit never waits longer
// for the event than it would for admission.
const recordTimeout = 2 * time.Second

// heededWithin is how soon after a signal any end is put down to it.
const heededWithin = 90 * time.Second

// record holds what each of a job's events repeats.
type record struct {
	Node      string
	Workload  string
	Name      string
	UserName  string
	Grant     grants.Grant
	Started   time.Time
	TimeLimit time.Duration
}

// record describes the job as it runs under a grant.
func (j *job) record(grant grants.Grant) record {
	return record{
		Node:      j.Request.Node,
		Workload:  j.Request.Workload,
		Name:      j.Request.Name,
		UserName:  j.Request.UserName,
		Grant:     grant,
		Started:   j.firstStart,
		TimeLimit: j.TimeLimit,
	}
}

// publish sends an event in the background.
func (j *job) publish(event *events.Job) {
	j.background.run(func(ctx context.Context) error { return publishOnce(ctx, j.bus, event) })
}

// publishOnce does not try again: if the event is lost, the job's grant still tells its times and its exit code.
func publishOnce(ctx context.Context, b *bus.Bus, event *events.Job) error {
	ctx, cancel := context.WithTimeout(ctx, recordTimeout)
	defer cancel()
	return b.Publish(ctx, event)
}

// event says that the job is in a state now.
func (r record) event(state events.JobState) *events.Job {
	event := &events.Job{
		Envelope: events.NewSource("run/"+r.Node).Next(events.TypeJob, time.Now()),
		Node:     r.Node,
		Workload: r.Workload,
		Reporter: "run",
		State:    &state,
		Name:     optional.UnlessZero(r.Name),
		UserName: optional.UnlessZero(r.UserName),
		GPUCount: new(int64(len(r.Grant.GPUs))),
		GPUIDs:   r.Grant.GPUIDs(),

		TimeLimitMS:   optional.UnlessZero(r.TimeLimit.Milliseconds()),
		StartedUnixUS: eventtime.UnixUS(r.Started),
	}
	event.Simulated = r.Grant.Simulated
	return event
}

// endEvent says how the job has ended. It leaves out why a command did not start, which would quote the command.
func (r record) endEvent(end ending, stopAskedAt time.Time) *events.Job {
	state := events.JobFailed
	switch {
	case end.TimedOut:
		state = events.JobTimedOut
	case end.Status == 0:
		state = events.JobCompleted
	case end.StoppedFor != "" || end.wasAskedFor(stopAskedAt):
		state = events.JobCancelled
	}

	event := r.event(state)
	event.EndedUnixUS = new(event.TimeUnixUS)
	event.ExitCode = new(int64(end.Status))
	event.Signal = optional.UnlessZero(int64(end.Signal))
	event.Reason = optional.UnlessZero(end.StoppedFor)
	return event
}

// wasAskedFor reports whether an end follows from a signal to stop. A command may take Ctrl-C in its stride, as a
// notebook does, and fail hours later for reasons of its own.
func (e ending) wasAskedFor(stopAskedAt time.Time) bool {
	if stopAskedAt.IsZero() {
		return false
	}
	return time.Since(stopAskedAt) < heededWithin || asksToStop(syscall.Signal(e.Status-exitSignalled))
}
