package recorder

import (
	"context"
	"errors"
	"maps"
	"time"

	"github.com/gpuyard/gpuyard/internal/retry"
	"github.com/gpuyard/gpuyard/services/recorder/internal/store"
)

// The pace of upkeep, in passes.
const (
	expireEvery = 120
	// An hour that keeps getting samples is refreshed after this long, and otherwise as soon as it is quiet.
	refreshBusyAfter = 12
)

const (
	maxHoursPerPass = 1000
	// restFactor spaces the refreshes of one hour by their cost, so that a long import takes at most
	// a twentieth of one core.
	restFactor = 20
)

// upkeep refreshes rollups and drops what has expired, until ctx ends.
func (r *recorder) upkeep(ctx context.Context) {
	resting, passes := map[store.Hour]time.Time{}, 0
	retry.Every(ctx, r.UpkeepInterval, func() {
		r.report(ctx, "rollup", r.rollUp(ctx, resting))
		if passes%expireEvery == 0 {
			r.report(ctx, "expire", r.expire(ctx))
		}
		passes++
	})
}

func (r *recorder) report(ctx context.Context, task string, err error) {
	if err == nil || ctx.Err() != nil {
		return
	}
	r.metrics.failures.WithLabelValues(task).Inc()
	if r.store.Ping(ctx) == nil { // an outage is logged once, by the writers
		r.Log.Warn("upkeep failed; it will be tried again", "task", task, "error", err)
	}
}

// rollUp refreshes the dirty hours that are due. One that fails does not hold up the others.
func (r *recorder) rollUp(ctx context.Context, resting map[store.Hour]time.Time) (failure error) {
	maps.DeleteFunc(resting, func(_ store.Hour, until time.Time) bool { return time.Now().After(until) })
	hours, err := r.store.DirtyHours(ctx, maxHoursPerPass)
	if err != nil {
		return err
	}
	r.metrics.dirtyHours.Set(float64(len(hours)))
	for _, h := range hours {
		if _, rests := resting[h.Hour]; rests || !r.due(h) {
			continue
		}
		started := time.Now()
		err := r.store.Refresh(ctx, h.Hour, r.quiet(h))
		if errors.Is(err, store.ErrBusy) || ctx.Err() != nil {
			break
		}
		resting[h.Hour] = time.Now().Add(r.rest(h, time.Since(started)))
		if err != nil {
			failure, resting[h.Hour] = err, resting[h.Hour].Add(refreshBusyAfter*r.UpkeepInterval)
		}
	}
	return failure
}

func (r *recorder) due(h store.DirtyHour) bool {
	return r.quiet(h) || h.Waiting >= refreshBusyAfter*r.UpkeepInterval
}

func (r *recorder) quiet(h store.DirtyHour) bool { return h.Quiet >= r.UpkeepInterval/2 }

// rest is capped for a live hour. Its refresh costs as much as has arrived since the last, so a
// longer rest would save nothing, and would leave reports more raw samples to read.
func (r *recorder) rest(h store.DirtyHour, cost time.Duration) time.Duration {
	if h.Imported {
		return restFactor * cost
	}
	return min(restFactor*cost, refreshBusyAfter*r.UpkeepInterval)
}

func (r *recorder) expire(ctx context.Context) error {
	dropped, err := r.store.Expire(ctx, time.Now(), store.Retention{Samples: r.KeepSamples, Requests: r.KeepRequests, Events: r.KeepEvents})
	if dropped > 0 {
		r.Log.Info("dropped expired partitions", "count", dropped)
	}
	return err
}
