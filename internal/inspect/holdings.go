package inspect

import (
	"cmp"
	"slices"
	"time"

	"github.com/gpuyard/gpuyard/internal/optional"
	"github.com/gpuyard/gpuyard/libs/events"
)

const (
	// maxHoldings bounds the owners of one GPU. Further ones are not inspected.
	maxHoldings = 128
	// departureMemory is how long before a fault a job may have left the GPU, and still count as hit.
	departureMemory = 30 * time.Second
)

// holding is one workload on one GPU, by a process, a scheduler's allocation or a grant.
type holding struct {
	job *job
	gpu *gpu
	// firstUS and seenUS are the first and the last sample that showed it.
	firstUS int64
	seenUS  int64
	use
	// unownedCount is how many processes of no known owner that sample had.
	unownedCount int

	idle spell
	// longestRest is its longest idle spell that ended in work.
	longestRest time.Duration
	// busyUS is the last sample at which it used the GPU.
	busyUS int64
	// restUS and restedUS are the first and the last sample of its unbroken rest. The first is 0 if it has none.
	restUS   int64
	restedUS int64

	round         sums    // of the job's present round
	sampled       bool    // that round has a sample
	afterGap      bool    // and lacks others
	last          figures // the means of the round before
	workingWatts  float64 // the most that it has drawn over a round
	previousWatts float64 // what it drew in the round before that
	lag           lag
}

// departure is an owner that has left a GPU.
type departure struct {
	owner   events.AffectedWorkload
	firstUS int64
	seenUS  int64
}

// sample takes in a GPU's latest measurement.
func (in *Inspector) sample(g *gpu, t tick) {
	listed := in.findOwners(g, t.timeUS)
	if listed {
		g.ownersKnownUS = t.timeUS
	}

	in.dropHoldings(g, func(h *holding) bool { return h.seenUS != t.timeUS && h.isGone(listed) })
	g.splitUse(t.timeUS)

	for _, h := range g.holdings {
		if h.seenUS == t.timeUS {
			h.unownedCount = g.others.unownedCount
		}
		h.noteIdleness(t)
		h.noteRest(t)
		h.addToRound(t)
	}
}

// isGone judges an owner that a sample does not show. It has left only if what last showed it could have done so again.
func (h *holding) isGone(processesListed bool) bool {
	g := h.gpu

	// A new process of no known owner may be its own.
	hasNoProcess := !h.runs || (processesListed && g.others.unownedCount <= h.unownedCount)
	if h.allocated {
		return g.Allocations != nil && (hasNoProcess || !g.isRead())
	}
	return hasNoProcess
}

// hold finds or adds a workload's holding, and marks it as seen. It returns nil if the GPU has no room for it.
func (in *Inspector) hold(g *gpu, workload string, user *string, timeUS int64) *holding {
	h := g.holdingOf(workload)
	if h == nil {
		if len(g.holdings) >= maxHoldings || !isName(workload) {
			return nil
		}

		h = &holding{job: in.jobOf(jobKey{workload, g.simulated()}, timeUS), gpu: g, firstUS: timeUS, last: unknownFigures}
		h.job.holdings = append(h.job.holdings, h)
		h.job.gang.holdings = append(h.job.gang.holdings, h)
		g.holdings = append(g.holdings, h)
	}
	in.joinGang(h.job, g, timeUS)

	if h.seenUS != timeUS {
		h.seenUS = timeUS
		h.use = use{}
	}
	if h.job.user == nil {
		h.job.user = text(cmp.Or(user, workloadIn(g.Node.Measurement, workload).UserName))
	}
	return h
}

// workloadIn returns what a measurement says of a workload, which may be nothing.
func workloadIn(m *events.Measurement, workload string) events.Workload {
	for i := range m.Workloads {
		if m.Workloads[i].Workload == workload {
			return m.Workloads[i]
		}
	}
	return events.Workload{}
}

func (g *gpu) holdingOf(workload string) *holding {
	for _, h := range g.holdings {
		if h.job.workload == workload {
			return h
		}
	}
	return nil
}

// dropHoldings removes owners from a GPU, and a job with its last GPU.
func (in *Inspector) dropHoldings(g *gpu, gone func(*holding) bool) {
	g.holdings = slices.DeleteFunc(g.holdings, func(h *holding) bool {
		if !gone(h) {
			return false
		}

		g.left = append(g.left, departure{owner: in.describe(h.job.jobKey, h.job.user), firstUS: h.firstUS, seenUS: h.seenUS})
		g.left = g.left[max(0, len(g.left)-maxAffected):]

		h.job.holdings = slices.DeleteFunc(h.job.holdings, func(other *holding) bool { return other == h })
		in.leaveGang(h)
		if len(h.job.holdings) == 0 {
			delete(in.jobs, h.job.jobKey)
		}
		return true
	})

	// A fault may be heard of long after it happened, from a spool or after a restart.
	oldestUS := g.Node.Measurement.Time().Add(-maxLookback).UnixMicro()
	g.left = slices.DeleteFunc(g.left, func(d departure) bool { return d.seenUS < oldestUS })
}

// isCurrent reports whether a fresh measurement shows the holding.
func (h *holding) isCurrent(now time.Time) bool {
	return h.seenUS == h.gpu.Node.Measurement.TimeUnixUS && h.gpu.Node.Fresh(now)
}

// holdingIn returns the holding of a finding's workload on a GPU, or nil.
func (c *check) holdingIn(f *events.Finding, gpuID string) *holding {
	g := c.gpus[gpuID]
	if g == nil || g.simulated() != f.Simulated {
		return nil
	}

	for _, workload := range workloadsOf(f) {
		if h := g.holdingOf(workload); h != nil {
			return h
		}
	}
	return nil
}

// workloadsOf lists what a finding about a job is about: its workload, and the other pods of a hung gang.
func workloadsOf(f *events.Finding) []string {
	workloads := []string{optional.OrZero(f.Workload)}
	if f.Kind == events.FindingHung {
		for _, pod := range f.Affected {
			workloads = append(workloads, pod.Workload)
		}
	}
	return workloads
}

// hasLeft reports whether a finding's workload is known to be gone from a GPU.
func (c *check) hasLeft(f *events.Finding, gpuID string) bool {
	if c.holdingIn(f, gpuID) != nil || c.grants.find(gpuID, optional.OrZero(f.Workload)) != nil {
		return false
	}
	hasEnded := func(workload string) bool {
		return c.reports[jobKey{workload, f.Simulated}].endedAfter(f.SinceUnixUS, nodeNameOf(gpuID))
	}
	if slices.ContainsFunc(workloadsOf(f), hasEnded) {
		return true
	}

	if g := c.gpus[gpuID]; g != nil {
		return g.ownersKnownUS > f.SinceUnixUS
	}

	// The GPU itself is gone, as a MIG slice may be.
	n := c.nodes[nodeNameOf(gpuID)]
	return n != nil && len(n.GPUs) > 0 && n.Measurement.TimeUnixUS > f.SinceUnixUS
}

// hasLeftAll is hasLeft for all of a finding's GPUs.
func (c *check) hasLeftAll(f *events.Finding) bool {
	return !slices.ContainsFunc(f.GPUIDs, func(id string) bool { return !c.hasLeft(f, id) })
}

// affected lists the jobs that are on these GPUs, or were at a time or shortly before it.
func (c *check) affected(gpus []*gpu, timeUS int64) (owners []events.AffectedWorkload) {
	for _, g := range gpus {
		for _, h := range g.holdings {
			owners = append(owners, c.describe(h.job.jobKey, h.job.user))
		}
		for _, d := range g.left {
			if d.seenUS >= timeUS-departureMemory.Microseconds() && d.firstUS <= timeUS+departureMemory.Microseconds() {
				owners = append(owners, d.owner)
			}
		}
	}

	slices.SortStableFunc(owners, func(a, b events.AffectedWorkload) int { return cmp.Compare(a.Workload, b.Workload) })
	return slices.CompactFunc(owners, func(a, b events.AffectedWorkload) bool { return a.Workload == b.Workload })
}

// gpusOf lists the holdings' GPUs by node, and then by index.
func gpusOf(holdings []*holding) []*gpu {
	gpus := make([]*gpu, len(holdings))
	for i, h := range holdings {
		gpus[i] = h.gpu
	}

	slices.SortFunc(gpus, func(a, b *gpu) int {
		return cmp.Or(
			cmp.Compare(a.Node.Name, b.Node.Name),
			cmp.Compare(optional.OrZero(a.DeviceIndex), optional.OrZero(b.DeviceIndex)),
			cmp.Compare(a.GPUID, b.GPUID),
		)
	})
	return gpus
}
