package decide

import (
	"fmt"
	"slices"
	"time"

	"github.com/gpuyard/gpuyard/libs/client/grants"
	"github.com/gpuyard/gpuyard/libs/events"
)

// Sweep does what the passing of time calls for: it lapses and expires leases, and drops silent waiters.
func (b *Book) Sweep(now time.Time) {
	for _, n := range b.sorted {
		for _, c := range slices.Concat(n.Grants, n.Waiters) {
			if n.backlogged() {
				break
			}
			b.age(n, c, now)
		}
		if len(n.Endings) > 0 && now.Sub(time.UnixMicro(n.Endings[len(n.Endings)-1].UnixUS)) > endingsLast {
			b.edit(n, func() { n.Endings = nil })
		}
	}
}

func (b *Book) age(n *node, c *Claim, now time.Time) {
	silence := now.Sub(c.heard)
	switch {
	case c.State == grants.Queued && b.homes[c.GrantID] != n:
		b.edit(n, func() { n.forget(c.GrantID) })
	case c.State == grants.Queued && silence > waiterGivenUp:
		b.end(n, c, Ending{Cause: grants.Expired}, fmt.Sprintf("the waiter did not ask again for %v", waiterGivenUp), now)
	case c.State == grants.Granted && silence.Milliseconds() > c.LeaseMS:
		b.edit(n, func() {
			c.State, c.LapsedUnixUS = grants.Lapsed, now.UnixMicro()
			b.record(n, c, events.GrantLapsed, fmt.Sprintf("no renewal for %v", time.Duration(c.LeaseMS)*time.Millisecond), now)
		})
	case c.State == grants.Lapsed && n.fresh(now) && min(n.seen.Measurement.TimeUnixUS, n.arrived.UnixMicro()) > c.LapsedUnixUS && !n.mayRun(c):
		b.end(n, c, Ending{Cause: grants.Expired}, "its lease lapsed, and its node shows no process of it", now)
	}
}

// mayRun says whether the node's measurement shows a process of c, or cannot rule one out.
func (n *node) mayRun(c *Claim) bool {
	m := n.seen.Measurement
	if slices.ContainsFunc(m.Processes, func(p events.Process) bool { return p.GrantID != nil && *p.GrantID == c.GrantID }) {
		return true
	}
	return slices.ContainsFunc(c.GPUs, func(g grants.GPU) bool {
		d := n.gpu(g.GPUID)
		return d != nil && (d.MemoryUsed == nil || m.Processes == nil && *d.MemoryUsed > idleBytes)
	})
}

// Excuse restarts every lease and every waiter's time. It is for when the service could not hear them.
func (b *Book) Excuse(now time.Time) {
	for _, n := range b.sorted {
		for _, c := range slices.Concat(n.Grants, n.Waiters) {
			c.heard = now
		}
	}
}
