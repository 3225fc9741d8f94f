package demo

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/gpuyard/gpuyard/internal/retry"
	"github.com/gpuyard/gpuyard/internal/sim"
	"github.com/gpuyard/gpuyard/libs/client"
	"github.com/gpuyard/gpuyard/libs/client/grants"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/libs/schedule"
)

const gib = 1 << 30

// runJobs runs one user's jobs, one after another, each under a grant from the real admission service.
func runJobs(ctx context.Context, c Config, fleet *sim.Fleet, user string) error {
	admission := client.Over(c.Bus, c.Log)
	node, _ := fleet.GPU(sim.PartFree) // naming the node keeps the jobs off real GPUs
	for retry.Sleep(ctx, time.Second) {
		stages, err := schedule.Compose(randomPlan())
		if err != nil {
			return err
		}
		lease, err := admission.Acquire(ctx, grants.Request{
			UserName: user, Workload: "run:" + user + "/" + events.NewID()[:8], Node: node,
			Schedule: new(stages.Record()), AllowSimulated: true, Wait: true,
		}, nil)
		if err != nil {
			c.Log.Debug("a simulated job got no grant", "error", err)
			continue
		}
		hold(ctx, fleet, lease)
	}
	return nil
}

func hold(ctx context.Context, fleet *sim.Fleet, lease *client.Lease) {
	grant := lease.Grant()
	stop := fleet.Start(sim.Job{
		Workload: grant.Workload, User: grant.UserName, GrantID: grant.GrantID, GPUID: grant.GPUs[0].GPUID,
		Bytes: grant.Bytes * (50 + rand.Int64N(45)) / 100, DemandPercent: 20 + 15*rand.Float64(),
	})
	retry.Sleep(ctx, 2*time.Minute+rand.N(4*time.Minute))
	stop()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	_ = lease.Release(ctx) // else it lapses
}

func randomPlan() schedule.Plan {
	return schedule.Plan{
		FixedBytes: 2 * gib, ConsumerScope: "train", ConsumerAdditionalPeakBytes: (2 + rand.Int64N(4)) * gib,
		Producers: []schedule.Producer{
			{ID: "load#0", Scope: "load", IsolatedPeakBytes: (4 + rand.Int64N(3)) * gib, RetainedOutputBytes: 2 * gib},
			{ID: "embed#0", Scope: "embed", IsolatedPeakBytes: (7 + rand.Int64N(5)) * gib, RetainedOutputBytes: 3 * gib},
		},
	}
}
