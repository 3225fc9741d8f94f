package job

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/fleet"
	"github.com/gpuyard/gpuyard/libs/client"
	"github.com/gpuyard/gpuyard/libs/client/grants"
	"github.com/gpuyard/gpuyard/libs/events"
)

// claimedMove is a move that the job has claimed. Nothing has been stopped for it yet.
type claimedMove struct {
	claim *client.Claim
	// target is the reservation on the GPU to move to, once the job has taken it over.
	target *client.Lease
}

// watchMoves claims the job's moves and takes over their reservations, while the command runs undisturbed.
// The channel is nil for a job that is not movable. Stop returns once the watch has ended.
func (j *job) watchMoves(ctx context.Context) (moves <-chan claimedMove, stop func()) {
	if !j.Request.Movable {
		return nil, func() {}
	}

	ctx, cancel := context.WithCancel(ctx)
	ready := make(chan claimedMove)
	done := make(chan struct{})
	go func() {
		defer close(done)
		j.client.WatchMoves(ctx, client.MoveFilter{Workload: j.Request.Workload}, func(offer client.Move) {
			// A move to another node is left to an executor of the user's own.
			if offer.ToNode == j.Request.Node {
				j.claim(ctx, offer, ready)
			}
		})
	}()

	return ready, func() {
		cancel()
		<-done
	}
}

// claim claims an offered move, takes over its reservation, and sends it to ready.
func (j *job) claim(ctx context.Context, offer client.Move, ready chan<- claimedMove) {
	claim, err := j.client.ClaimMove(ctx, offer.ID, "gpuyard run on "+j.Request.Node)
	if err != nil {
		return
	}
	move := claimedMove{claim: claim}

	adoptCtx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	adoption := grants.Adoption{RequestID: j.adoptionID(offer.GrantID), GrantID: offer.GrantID, Schedule: j.Request.Schedule}
	move.target, err = j.client.Adopt(adoptCtx, adoption)
	if err != nil {
		j.abandon(move, "cannot take over the reservation: "+err.Error())
		return
	}

	select {
	case ready <- move:
	case <-ctx.Done():
		j.abandon(move, "the job ended first")
	}
}

// abandon gives the target back, and reports that the move has failed.
func (j *job) abandon(move claimedMove, reason string) {
	if move.target != nil {
		j.release(move.target, "the move failed: "+reason, nil)
	}
	j.background.run(func(ctx context.Context) error { return move.claim.Fail(ctx, reason) })
}

// carryOut stops the command and starts it on the target, or else where it was. It holds both grants
// until the outcome is known. It fails only if the command can be started in neither place.
func (j *job) carryOut(move claimedMove) error {
	if reason := j.reasonToRefuse(move); reason != "" {
		j.abandon(move, reason)
		return nil
	}

	j.note("moving to %s: %s", move.claim.Move.ToGPUID, move.claim.Move.Reason)
	j.stopUnder(j.lease)
	if j.stopping {
		j.abandon(move, "the job was told to end")
		return nil
	}

	if failure := j.startOnProbation(move.target); failure != nil {
		return j.rollBack(move, failure)
	}

	j.note("moved to %s (grant %.12s)", describe(move.target.Grant()), move.target.Grant().GrantID)
	j.release(j.lease, "the job moved to "+move.claim.Move.ToGPUID, nil)
	j.lease = move.target
	j.background.run(move.claim.Done)
	return nil
}

// rollBack starts the command again where it was, after it has failed on the move's target.
func (j *job) rollBack(move claimedMove, failure error) error {
	j.stopUnder(move.target)
	if j.stopping {
		j.abandon(move, "the job was told to end")
		return nil
	}

	j.note("%v; going back to %s", failure, move.claim.Move.FromGPUID)
	restarted, err := j.start(j.lease)
	if err != nil {
		j.abandon(move, failure.Error()+", and it could not go back")
		return err
	}

	j.child = restarted
	j.abandon(move, failure.Error()+", so it went back")
	return nil
}

// reasonToRefuse says why a move must not begin, or returns "" if it may.
func (j *job) reasonToRefuse(move claimedMove) string {
	from := j.lease.Grant()
	to := move.target.Grant()

	tooSmall := to.Bytes < j.Request.Bytes
	losesWholeGPU := from.Whole && !to.Whole
	unwantedSimulation := to.Simulated && !j.Request.AllowSimulated

	switch {
	case j.stopping || !j.child.running():
		return "the job is ending"
	case !slices.Equal(from.GPUIDs(), []string{move.claim.Move.FromGPUID}):
		return "the job is not on " + move.claim.Move.FromGPUID
	case to.Node != from.Node || len(to.GPUs) != 1 || to.GPUs[0].Vendor != from.GPUs[0].Vendor:
		return "the target is not one GPU of the same node and vendor"
	case tooSmall || losesWholeGPU || unwantedSimulation:
		return "the reservation, " + describe(to) + ", is not what the job asked for"
	}
	return ""
}

// startOnProbation starts the command under a lease, and fails if it ends badly within Config.Probation.
// Its errors go into events, so they never hold the command line.
func (j *job) startOnProbation(lease *client.Lease) error {
	started, err := j.start(lease)
	if err != nil {
		return errors.New("the command did not start on the target")
	}
	j.child = started

	probationOver := time.After(j.Probation)
	for {
		select {
		case <-probationOver:
			return nil

		case sig := <-j.signals.caught:
			j.forward(sig)

		case <-started.exited:
			if started.Status == 0 {
				return nil
			}
			return fmt.Errorf("the job ended with status %d on the target", started.Status)
		}
	}
}

// stopUnder stops the command. It returns when nothing of the job runs under the lease, or the user has told the job
// to end.
//
// A container is not this process's descendant, and outlives a client that is killed. So after a SIGKILL, and
// for a command that names its grant as a container's label does, a measurement must confirm that the job is gone.
func (j *job) stopUnder(lease *client.Lease) {
	stopped := time.Now()
	killed := j.terminate()
	if (killed || j.namesGrant()) && !j.stopping {
		j.awaitUnused(lease.Grant(), stopped)
	}
}

// awaitUnused waits for a new measurement that shows the job to be gone, or for the user to stop the job.
func (j *job) awaitUnused(grant grants.Grant, stopped time.Time) {
	ctx, confirm := context.WithCancel(context.Background())
	defer confirm()

	gone := departure{grant: grant, stopped: stopped, ended: time.Now()}
	j.note("waiting for a measurement that shows no process of grant %.12s", grant.GrantID)

	view := bus.View{
		Types: []events.Type{events.TypeMeasurement},
		Key:   grant.Node,
		Since: stopped.Add(-fleet.WarmUp),
		Live:  true,
	}
	go j.bus.Follow(ctx, view, func(event events.Event) {
		if measurement, ok := event.(*events.Measurement); ok && gone.confirmedBy(measurement) {
			confirm()
		}
	})

	if stop, byKeeper := j.waitUnlessStopped(ctx.Done()).(keeperStopping); byKeeper {
		j.heedStop(stop.ending)
	}
}
