package decide

import (
	"fmt"
	"time"

	"github.com/gpuyard/gpuyard/libs/client/grants"
	"github.com/gpuyard/gpuyard/libs/events"
)

// Observe takes in a measurement or a fault. It ignores other events, imports and events from the future.
func (b *Book) Observe(e events.Event, now time.Time) {
	if head := e.Head(); head.Imported || head.Time().After(now.Add(5*time.Second)) {
		return
	}
	switch e := e.(type) {
	case *events.Measurement:
		b.measure(e, now)
	case *events.Fault:
		b.fault(e, now)
	}
}

func (b *Book) measure(m *events.Measurement, now time.Time) {
	if m.Node == AnyNode || len(m.Node) > maxNameBytes {
		return
	}
	n := b.node(m.Node)
	if n.measurement != nil && m.TimeUnixUS <= n.measurement.TimeUnixUS {
		return
	}
	n.measurement, n.staleAt = m, m.Time().Add(freshFor(m))
	b.account(n)
	for i, l := range n.Lifts {
		if d := n.device(l.GPUID); l.Masks && m.TimeUnixUS > l.UnixUS && d != nil && d.Health != nil && *d.Health == events.HealthOK {
			b.edit(n, func() { n.Lifts[i].Masks = false })
		}
	}
	for _, c := range n.Grants {
		b.watchUse(n, c, now)
	}
}

func freshFor(m *events.Measurement) time.Duration {
	interval := 5 * time.Second
	for i := range m.Devices {
		if ms := m.Devices[i].IntervalMS; ms != nil {
			interval = max(interval, time.Duration(min(*ms, 600_000))*time.Millisecond)
		}
	}
	return 3 * interval
}

// watchUse keeps c's peak, and reports use above the grant: at first, and again each time that it grows by a quarter.
func (b *Book) watchUse(n *node, c *Claim, now time.Time) {
	var most int64
	var on string
	for _, g := range c.GPUs {
		if used, _ := n.use(c.GrantID, g.GPUID); used > most {
			most, on = used, g.GPUID
		}
	}
	if most > 0 && (c.PeakUsedBytes == nil || most > *c.PeakUsedBytes) {
		c.PeakUsedBytes = &most
		n.version++
	}
	if most > c.Bytes && !c.Whole && most > c.ExceededBytes+c.ExceededBytes/4 && len(n.Unpublished) < sweepBatch {
		b.edit(n, func() {
			c.ExceededBytes = most
			b.record(n, c, events.GrantExceeded, fmt.Sprintf("it uses %s on %s, and was granted %s", size(most), on, size(c.Bytes)), now)
		})
	}
}

// fault closes a GPU with a hardware fault until it is undrained. The ledger keeps that, because a
// producer that restarts may have forgotten the fault. Lost and stalled devices follow their health.
func (b *Book) fault(f *events.Fault, now time.Time) {
	if f.Class != events.ClassHardware || f.GPUID == nil || f.Kind == events.FaultLost || f.Kind == events.FaultStalled || f.Node == AnyNode {
		return
	}
	n := b.node(f.Node)
	if l := n.lift(*f.GPUID); l != nil && f.TimeUnixUS <= l.UnixUS || n.drain(*f.GPUID) != nil || len(n.Drains) >= maxGrantsPerNode {
		return
	}
	reason := string(f.Kind)
	if f.Code != nil {
		reason = fmt.Sprint(f.Kind, " ", *f.Code)
	}
	b.close(n, grants.Drain{GPUID: *f.GPUID, Fault: true, Reason: tidy(reason + ": " + f.Detail)}, now)
}
