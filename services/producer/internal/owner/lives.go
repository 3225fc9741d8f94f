package owner

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/gpuyard/gpuyard/internal/eventtime"
	"github.com/gpuyard/gpuyard/internal/optional"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/producer/internal/docker"
	"github.com/gpuyard/gpuyard/services/producer/internal/proc"
)

const (
	// lifeMemory is how long a container is followed after it was last on a GPU, and how far back its events are read.
	lifeMemory = 10 * time.Minute
	// lifeChecksPerRefresh has the events read more often than the list. An engine remembers only its last few hundred.
	lifeChecksPerRefresh = 4
	// causeWithin is how soon after a signal or a kill for memory an end is put down to it.
	causeWithin = 90 * time.Second
)

// stopSignals are those by which people end a container: SIGINT, SIGKILL and SIGTERM.
var stopSignals = []string{"2", "9", "15"}

// News is a step in a workload's life.
type News struct {
	Time time.Time
	// ID is the event's, if a producer that starts again may tell the same news. Otherwise it is empty.
	ID string
	// Job lacks its envelope and its node.
	Job events.Job
}

// lives follows the containers that have had a GPU, through the engine's events.
type lives struct {
	events poller[[]docker.Event]
	byID   map[string]*life
}

// life is what is known of one container.
type life struct {
	Owner
	name    string
	started time.Time // zero if unknown

	seen      time.Time // when it last had a GPU
	heard     time.Time // of the latest event that was taken in
	stoppedAt time.Time
	oomAt     time.Time
	dead      bool
}

// follow returns what has happened to the node's containers since the last tick. It never waits for the engine.
func (r *Resolver) follow(ctx context.Context, now time.Time, allocations map[string][]Allocation) (news []News) {
	for id, owner := range r.containersOnGPUs(allocations) {
		known := r.lives.byID[id]
		if known == nil || known.Workload != owner.Workload { // A container that is renamed is a new workload.
			container := r.containers.value[id]
			known = &life{Owner: owner, name: container.Name(), started: container.Started, heard: container.Started}
			r.lives.byID[id] = known
			news = append(news, known.firstNews(now)...)
		}
		known.seen = now
	}

	maps.DeleteFunc(r.lives.byID, func(_ string, l *life) bool { return now.Sub(l.seen) > lifeMemory })
	if len(r.lives.byID) == 0 {
		return news
	}

	r.lives.events.collect()
	for _, event := range r.lives.events.value {
		if known := r.lives.byID[event.Actor.ID]; known != nil && event.Time().After(known.heard) {
			news = append(news, known.hear(event)...)
		}
	}
	r.lives.events.start(ctx, now, false)
	return news
}

// containersOnGPUs returns the owner of each listed container that uses a GPU or was given one, by the container's id.
func (r *Resolver) containersOnGPUs(allocations map[string][]Allocation) map[string]Owner {
	found := map[string]Owner{}
	for _, p := range r.processes {
		_, listed := r.containers.value[p.cgroup.id]
		if listed && !p.guessed && p.cgroup.kind != kindPod {
			found[p.cgroup.id] = p.Owner
		}
	}

	for _, ofCard := range allocations {
		for _, a := range ofCard {
			if a.containerID != "" {
				found[a.containerID] = a.Owner
			}
		}
	}
	return found
}

// firstNews says that a container runs. It is dated before any event that may still be heard of, but not long ago.
func (l *life) firstNews(now time.Time) []News {
	at := now.Add(-lifeMemory - time.Minute)
	if l.started.After(at) {
		at = l.started
	}
	return l.state(at, events.JobRunning)
}

// hear takes in one of the container's events, and returns the news in it.
func (l *life) hear(event docker.Event) []News {
	at := event.Time()
	l.heard = at

	switch event.Action {
	case docker.ActionStart:
		if !l.dead {
			return nil // It is the start that the inspection gave.
		}
		l.dead = false
		l.started = at
		l.stoppedAt = time.Time{}
		l.oomAt = time.Time{}
		return l.state(at, events.JobRunning)

	case docker.ActionKill:
		if slices.Contains(stopSignals, event.Actor.Attributes.Signal) {
			l.stoppedAt = at
		}

	case docker.ActionOOM:
		l.oomAt = at
		return []News{{Time: at, Job: events.Job{Workload: l.Workload, Reporter: SourceDocker, OOMKill: true}}}

	case docker.ActionDie:
		l.dead = true
		return l.end(at, event.Actor.Attributes.ExitCode)
	}
	return nil
}

func (l *life) end(at time.Time, exitCode string) []News {
	code, err := strconv.ParseInt(exitCode, 10, 64)

	state := events.JobFailed
	switch {
	case err != nil:
		state = events.JobEnded
	case code == 0:
		state = events.JobCompleted
	case at.Sub(l.oomAt) < causeWithin:
		state = events.JobOutOfMemory
	case at.Sub(l.stoppedAt) < causeWithin:
		state = events.JobCancelled
	}

	news := l.state(at, state)
	for i := range news {
		news[i].Job.EndedUnixUS = new(at.UnixMicro())
		if err == nil {
			news[i].Job.ExitCode = &code
		}
	}
	return news
}

// state reports the container's state, unless it is only a part of a job, such as one under `gpuyard run`.
func (l *life) state(at time.Time, state events.JobState) []News {
	if !l.is(kindDocker) && !l.is(kindPodman) {
		return nil
	}

	job := events.Job{Workload: l.Workload, Reporter: SourceDocker, State: &state}
	if l.name != "" {
		job.Name = new(proc.Text(l.name))
	}
	job.UserName = optional.UnlessZero(l.User)
	job.StartedUnixUS = eventtime.UnixUS(l.started)
	return []News{{Time: at, Job: job}}
}
