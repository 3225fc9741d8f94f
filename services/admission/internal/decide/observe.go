package decide

import (
	"fmt"
	"slices"
	"time"

	"github.com/gpuyard/gpuyard/libs/events"
)

// Observe takes in a measurement or a fault, under the fleet's rules for what is live.
func (b *Book) Observe(e events.Event, now time.Time) {
	seen := b.fleet.Apply(e, now)
	if seen == nil || seen.Name == AnyNode || len(seen.Name) > maxNameBytes {
		return
	}
	n := b.node(seen.Name)
	if n.seen == nil || n.seen.Measurement != seen.Measurement {
		n.arrived = now
	}
	n.seen = seen
	b.account(n)
	if spent := n.spentLift(); slices.ContainsFunc(n.Lifts, spent) {
		b.edit(n, func() { n.Lifts = slices.DeleteFunc(n.Lifts, spent) })
	}
	for _, c := range n.Grants {
		b.watchUse(n, c, now)
	}
}

// spentLift tells a lift that must not outlive this replica: its GPU is well again, or has a new fault.
func (n *node) spentLift() func(Lift) bool {
	return func(l Lift) bool {
		g := n.gpu(l.GPUID)
		if g == nil {
			return false
		}
		well := g.Health != nil && *g.Health == events.HealthOK && n.seen.Measurement.TimeUnixUS > l.UnixUS
		return well || g.State == events.HealthFaulty && g.ParentGPUID == nil
	}
}

// watchUse keeps c's peak, and reports use above the grant: at first, and again each time that it grows by a quarter.
func (b *Book) watchUse(n *node, c *Claim, now time.Time) {
	var most int64
	var on string
	for _, g := range c.GPUs {
		if d := n.gpu(g.GPUID); d != nil {
			if used, _ := use(d.GPU, c.GrantID); used > most {
				most, on = used, g.GPUID
			}
		}
	}
	if most > 0 && (c.PeakUsedBytes == nil || most > *c.PeakUsedBytes) {
		c.PeakUsedBytes = &most
		n.version++
	}
	if most > c.Bytes && !c.Whole && most > c.ExceededBytes+c.ExceededBytes/4 && !n.backlogged() {
		b.edit(n, func() {
			c.ExceededBytes = most
			b.record(n, c, events.GrantExceeded, fmt.Sprintf("it uses %s on %s, and was granted %s", size(most), on, size(c.Bytes)), now)
		})
	}
}
