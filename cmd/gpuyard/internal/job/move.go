package job

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/libs/client"
	"github.com/gpuyard/gpuyard/libs/client/grants"
	"github.com/gpuyard/gpuyard/libs/events"
)

// move is a claimed move whose target this job holds. Nothing has been stopped yet.
type move struct {
	claim  *client.Claim
	target *client.Lease
}

// watchMoves claims the job's moves and adopts their reservations, while the command runs undisturbed.
func (j *job) watchMoves(ctx context.Context) (moves <-chan move, stop func()) {
	if !j.Request.Movable {
		return nil, func() {}
	}
	ctx, cancel := context.WithCancel(ctx)
	ready, done := make(chan move), make(chan struct{})
	go func() {
		defer close(done)
		j.client.WatchMoves(ctx, client.MoveFilter{Workload: j.Request.Workload}, func(offer client.Move) {
			if offer.ToNode == j.Request.Node { // another node takes an executor of the user's own
				j.take(ctx, offer, ready)
			}
		})
	}()
	return ready, func() { cancel(); <-done }
}

func (j *job) take(ctx context.Context, offer client.Move, ready chan<- move) {
	claim, err := j.client.ClaimMove(ctx, offer.ID, "gpuyard run on "+j.Request.Node)
	if err != nil {
		return
	}
	adopting, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	m := move{claim: claim}
	if m.target, err = j.client.Adopt(adopting, grants.Adoption{GrantID: offer.GrantID, Schedule: j.Request.Schedule}); err != nil {
		j.abandon(m, "cannot take over the reservation: "+err.Error())
		return
	}
	select {
	case ready <- m:
	case <-ctx.Done():
		j.abandon(m, "the job ended first")
	}
}

// abandon gives the target back, and reports that the job stays.
func (j *job) abandon(m move, why string) {
	if m.target != nil {
		j.release(m.target, "the move failed: "+why, nil)
	}
	j.errands.run(func(ctx context.Context) error { return m.claim.Fail(ctx, why) })
}

// move stops the command and starts it on the target, or else where it was. It holds both grants
// until the outcome is known. It fails only if the command can be started in neither place.
func (j *job) move(m move) (err error) {
	if why := j.objection(m); why != "" {
		j.abandon(m, why)
		return nil
	}
	j.note("moving to %s: %s", m.claim.Move.ToGPUID, m.claim.Move.Reason)
	if j.vacate(j.lease); j.stopping {
		j.abandon(m, "the job was told to end")
		return nil
	}
	failure := j.try(m.target)
	if failure == nil {
		j.note("moved to %s (grant %.12s)", describe(m.target.Grant()), m.target.Grant().GrantID)
		j.release(j.lease, "the job moved to "+m.claim.Move.ToGPUID, nil)
		j.lease = m.target
		j.errands.run(m.claim.Done)
		return nil
	}
	if j.vacate(m.target); j.stopping {
		j.abandon(m, "the job was told to end")
		return nil
	}
	j.note("%v; going back to %s", failure, m.claim.Move.FromGPUID)
	back, err := j.start(j.lease)
	if err != nil {
		j.abandon(m, failure.Error()+", and it could not go back")
		return err
	}
	j.child = back
	j.abandon(m, failure.Error()+", so it went back")
	return nil
}

// objection says why a move must not begin, or nothing if it may.
func (j *job) objection(m move) string {
	from, to := j.lease.Grant(), m.target.Grant()
	switch {
	case j.stopping || !j.child.running():
		return "the job is ending"
	case !slices.Equal(from.GPUIDs(), []string{m.claim.Move.FromGPUID}):
		return "the job is not on " + m.claim.Move.FromGPUID
	case to.Node != from.Node || len(to.GPUs) != 1 || to.GPUs[0].Vendor != from.GPUs[0].Vendor:
		return "the target is not one GPU of the same node and vendor"
	case to.Bytes < j.Request.Bytes || from.Whole && !to.Whole || to.Simulated && !j.Request.AllowSimulated:
		return "the reservation, " + describe(to) + ", is not what the job asked for"
	}
	return ""
}

// try starts the command under a lease, and watches it through its probation. Its errors go into
// events, so they never hold the command line.
func (j *job) try(lease *client.Lease) error {
	started, err := j.start(lease)
	if err != nil {
		return errors.New("the command did not start on the target")
	}
	j.child = started
	for passed := time.After(j.Probation); ; {
		select {
		case <-passed:
			return nil
		case s := <-j.signals.caught:
			j.pass(s)
		case <-started.exited:
			if started.status == 0 {
				return nil
			}
			return fmt.Errorf("the job ended with status %d on the target", started.status)
		}
	}
}

// vacate returns when nothing of the job runs under the lease, or the user has told the job to end.
//
// A container is not this process's descendant, and outlives a client that is killed. So after a SIGKILL, and
// for a command that names its grant as a container's label does, a measurement must confirm that the job is gone.
func (j *job) vacate(lease *client.Lease) {
	killed := j.halt()
	labelled := slices.ContainsFunc(j.Command, func(arg string) bool {
		return strings.Contains(arg, "{grant}") || strings.Contains(arg, "gpuyard.grant")
	})
	if !labelled && !killed || j.stopping {
		return
	}
	ctx, gone := context.WithCancel(context.Background())
	defer gone()
	grant, since := lease.Grant(), time.Now()
	j.note("waiting for a measurement that shows no process of grant %.12s", grant.GrantID)
	go j.Bus.Follow(ctx, bus.View{Types: []events.Type{events.TypeMeasurement}, Key: grant.Node, Since: since, Live: true}, func(e events.Event) {
		m, ok := e.(*events.Measurement)
		if ok && m.Time().After(since) && !slices.ContainsFunc(m.Processes, func(p events.Process) bool { return p.GrantID != nil && *p.GrantID == grant.GrantID }) {
			gone()
		}
	})
	j.interruptible(ctx.Done())
}
