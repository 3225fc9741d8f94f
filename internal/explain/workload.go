package explain

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gpuyard/gpuyard/internal/query"
	"github.com/gpuyard/gpuyard/internal/render"
	"github.com/gpuyard/gpuyard/libs/events"
)

const (
	maxWorkloadGPUs   = 1024
	maxWorkloadFaults = 10
	// sightMargin is how long after a workload was last seen it may still have been there.
	sightMargin = 90 * time.Second
	// idleTimeout bounds the one read that grows with the fleet.
	idleTimeout = 5 * time.Second
)

// The states of a workload.
const (
	stateWaiting = "waiting"
	stateRefused = "refused"
	stateRunning = "running"
	stateEnded   = "ended"
	// stateUnseen is that of a workload that samples no longer show, and whose end nothing reported.
	stateUnseen = "unseen"
)

// Story holds the facts about a workload. Nil is unknown.
type Story struct {
	Workload  string
	Simulated bool
	Imported  bool
	// Name is the user's own name for the job.
	Name     *string
	UserName *string
	// State is waiting, refused, running, ended or unseen.
	State string
	// StartedAt is nil if it never had a GPU.
	StartedAt *time.Time
	// EndedAt is the end of its grant, or when it was last seen if it is unseen. It is nil while it waits or runs.
	EndedAt  *time.Time
	ExitCode *int64
	// AskedGPUs is nil with no grant or allocation, and AskedBytes, which is for each GPU, with no grant.
	AskedGPUs  *int64
	AskedBytes *int64

	AllocatedGPUHours *float64
	UsedGPUHours      *float64
	Cost              *float64
	GPUs              []query.WorkloadGPU
	Idle              *query.IdleRow
	// Faults are in order of time.
	Faults []query.WorkloadFault

	grant      *query.WorkloadGrant
	scheduler  string
	lastSeen   time.Time
	moreFaults bool
}

// Workload tells the story of a workload that query.MatchWorkloads found.
func Workload(ctx context.Context, db *query.DB, match query.WorkloadMatch, now time.Time) (Explanation, error) {
	story := &Story{
		Workload:  match.Workload,
		Simulated: match.Simulated,
		GPUs:      []query.WorkloadGPU{},
	}
	gpuIDs, err := story.readLife(ctx, db)
	if err != nil {
		return Explanation{}, err
	}
	if len(gpuIDs) > maxWorkloadGPUs {
		return Explanation{}, fmt.Errorf("%.300q was on %s, and explain takes up to %d: see `gpuyard report usage`",
			match.Workload, render.CountOf(int64(len(gpuIDs)), "GPU"), maxWorkloadGPUs)
	}

	at := match.LastSeen
	if story.StartedAt != nil {
		at = *story.StartedAt
		if err := story.readUse(ctx, db, gpuIDs, now); err != nil {
			return Explanation{}, err
		}
	}

	return Explanation{
		Kind:       "workload",
		ID:         story.Workload,
		Time:       at,
		Simulated:  story.Simulated,
		Paragraphs: story.paragraphs(),
		Story:      story,
	}, nil
}

// readLife reads whose the workload was, what it asked for, and when. It returns the GPUs that it used or was given.
func (s *Story) readLife(ctx context.Context, db *query.DB) (gpuIDs []string, err error) {
	entries, err := db.ListWorkload(ctx, s.Workload)
	if err != nil {
		return nil, err
	}
	allocations, err := db.Allocations(ctx, s.Workload, s.Simulated)
	if err != nil {
		return nil, err
	}
	s.grant, err = db.LatestGrant(ctx, s.Workload, s.Simulated)
	if err != nil {
		return nil, err
	}

	s.State = stateUnseen
	for _, entry := range entries {
		if entry.Simulated == s.Simulated {
			gpuIDs = entry.GPUIDs
			s.Imported = entry.Imported
			s.UserName = entry.UserName
			s.StartedAt = &entry.FirstSeen
			s.EndedAt = &entry.LastSeen
			s.lastSeen = entry.LastSeen
		}
	}

	for _, allocation := range allocations {
		gpuIDs = append(gpuIDs, allocation.GPUIDs...)
		if s.StartedAt == nil || allocation.StartedAt.Before(*s.StartedAt) {
			s.StartedAt = &allocation.StartedAt
		}
		if allocation.Source != "grant" {
			s.scheduler = allocation.Source
			s.AskedGPUs = new(int64(len(allocation.GPUIDs)))
		}
	}
	if s.grant != nil {
		s.applyGrant()
	}

	slices.Sort(gpuIDs)
	return slices.Compact(gpuIDs), nil
}

// applyGrant takes from the grant what it knows better than samples do.
func (s *Story) applyGrant() {
	grant := s.grant
	s.Name = grant.Name
	s.AskedGPUs = grant.GPUCount
	s.AskedBytes = grant.GrantBytes
	if grant.UserName != nil {
		s.UserName = grant.UserName
	}

	switch {
	case grant.Action == events.GrantQueued:
		s.State = stateWaiting
		s.EndedAt = nil
	case grant.Open:
		s.State = stateRunning
		s.EndedAt = nil
	case s.lastSeen.After(grant.Time.Add(sightMargin)):
		// It outlived its grant, whose end is therefore not its own.
	case grant.Action == events.GrantRefused:
		s.State = stateRefused
		s.EndedAt = &grant.Time
	default:
		s.State = stateEnded
		s.EndedAt = &grant.Time
		s.ExitCode = grant.ExitCode
	}
}

// readUse reads what happened on the workload's GPUs in its time.
func (s *Story) readUse(ctx context.Context, db *query.DB, gpuIDs []string, now time.Time) (err error) {
	scope := query.WorkloadScope{
		Workload:  s.Workload,
		Simulated: s.Simulated,
		GPUIDs:    gpuIDs,
		Since:     *s.StartedAt,
		Until:     now,
	}
	switch {
	case s.State == stateUnseen && s.EndedAt != nil:
		scope.Until = s.EndedAt.Add(sightMargin)
	case s.EndedAt != nil:
		scope.Until = s.EndedAt.Add(faultMarginAfter)
	}
	if scope.Until.Before(scope.Since) { // a node's clock is ahead
		scope.Until = scope.Since
	}

	// Idle time is read first, so that samples that arrive meanwhile cannot make it more than the time held.
	if err := s.readIdle(ctx, db, scope); err != nil {
		return err
	}
	s.GPUs, err = db.WorkloadGPUs(ctx, scope)
	if err != nil {
		return err
	}

	s.sumGPUs()
	if s.UsedGPUHours == nil {
		s.Idle = nil
	}
	if s.State == stateUnseen && !s.Imported && now.Sub(s.lastSeen) < s.longestSilence() {
		s.State = stateRunning
		s.EndedAt = nil
	}

	return s.readFaults(ctx, db, scope)
}

// longestSilence is how long a running workload may go unseen. As for gpuyard.allocations, that is three intervals and a minute.
func (s *Story) longestSilence() time.Duration {
	silence := time.Minute
	for _, gpu := range s.GPUs {
		if gpu.IntervalMS != nil {
			silence = max(silence, 3*time.Duration(*gpu.IntervalMS)*time.Millisecond)
		}
	}
	return silence
}

// sumGPUs totals the GPUs. As in the usage report, the cost is unknown while one that it held has no price.
func (s *Story) sumGPUs() {
	priced := true
	for _, gpu := range s.GPUs {
		s.AllocatedGPUHours = addKnown(s.AllocatedGPUHours, gpu.AllocatedGPUHours)
		s.UsedGPUHours = addKnown(s.UsedGPUHours, gpu.UsedGPUHours)
		s.Cost = addKnown(s.Cost, gpu.Cost)
		if gpu.AllocatedGPUHours != nil && gpu.Cost == nil {
			priced = false
		}
	}
	if !priced {
		s.Cost = nil
	}
}

func addKnown(sum, value *float64) *float64 {
	switch {
	case value == nil:
		return sum
	case sum == nil:
		return value
	}
	return new(*sum + *value)
}

func (s *Story) readFaults(ctx context.Context, db *query.DB, scope query.WorkloadScope) error {
	faults, err := db.WorkloadFaults(ctx, scope, sightMargin, maxWorkloadFaults+1)
	if err != nil {
		return err
	}
	if len(faults) == 0 && s.Imported {
		return nil // imports bring no faults, so these are unknown
	}

	s.moreFaults = len(faults) > maxWorkloadFaults
	s.Faults = faults[:min(len(faults), maxWorkloadFaults)]
	slices.SortStableFunc(s.Faults, func(a, b query.WorkloadFault) int { return a.Time.Compare(b.Time) })
	for i := range s.Faults {
		s.Faults[i].Time = s.Faults[i].Time.UTC()
	}
	return nil
}

// readIdle leaves the idle time unknown if the report takes too long.
func (s *Story) readIdle(ctx context.Context, db *query.DB, scope query.WorkloadScope) error {
	ctx, cancel := context.WithTimeout(ctx, idleTimeout)
	defer cancel()

	idle, err := db.WorkloadIdle(ctx, scope)
	if err == nil {
		s.Idle = &idle
	}
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return nil
	}
	return err
}
