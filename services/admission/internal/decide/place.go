package decide

import (
	"cmp"
	"slices"
	"time"

	"github.com/gpuyard/gpuyard/internal/fleet"
	"github.com/gpuyard/gpuyard/libs/events"
)

// placement is a set of one node's GPUs. Of two, the one with the lower score is the better.
type placement struct {
	node  *node
	gpus  []*gpu
	score score
}

type score struct{ first, second float64 }

func (s score) compare(o score) int {
	return cmp.Or(cmp.Compare(s.first, o.first), cmp.Compare(s.second, o.second))
}

// goal is what a search looks for.
type goal struct {
	promising func(*bound) bool // false only if no GPU within the bound suits
	suits     func(*gpu) bool
	score     func(free int64, load float64) score
	bestCase  func(*bound) score // no GPU within the bound scores lower
}

// fit looks for GPUs that can take c now: the least busy, and among equals the emptiest, or else the best fit.
func (b *Book) fit(c *Claim, now time.Time) *placement {
	need := max(c.Bytes, 1)
	g := goal{
		promising: func(bd *bound) bool { return bd.mostFree >= need },
		suits:     func(g *gpu) bool { return g.free >= need && (g.unshared || !c.Whole) },
		score:     func(free int64, load float64) score { return score{load, -float64(free)} },
		bestCase:  func(bd *bound) score { return score{bd.leastLoad, -float64(bd.mostFree)} },
	}
	if b.settings.Pack {
		g.score = func(free int64, load float64) score { return score{float64(free), load} }
		g.bestCase = func(bd *bound) score { return score{float64(max(bd.leastFree, need)), bd.leastLoad} }
	}
	return b.seek(c, g, now)
}

// nearest looks for the GPUs that are closest to taking c, among those that will once their grants end.
func (b *Book) nearest(c *Claim, now time.Time) *placement {
	need := max(c.Bytes, 1)
	return b.seek(c, goal{
		promising: func(bd *bound) bool { return bd.mostReachable >= need },
		suits:     func(g *gpu) bool { return g.reachable >= need && (!c.Whole || g.capacity-g.reachable <= idleBytes) },
		score:     func(free int64, _ float64) score { return score{first: -float64(free)} },
		bestCase:  func(bd *bound) score { return score{first: -float64(bd.mostFree)} },
	}, now)
}

// seek finds the best placement. It opens a node only if the node's bound could beat the best so far.
func (b *Book) seek(c *Claim, g goal, now time.Time) (best *placement) {
	from, to := b.span(c.Node)
	nowUS := now.UnixMicro()
	var scratch []*gpu
	for i := from; i < to; i++ {
		bd := &b.bounds[i]
		if bd.staleAtUS <= nowUS || !g.promising(bd) || best != nil && g.bestCase(bd).compare(best.score) >= 0 {
			continue
		}
		n := b.sorted[i]
		if scratch = n.choose(c, g, scratch[:0]); len(scratch) < c.GPUCount {
			continue
		}
		if s := g.mean(scratch); best == nil || s.compare(best.score) < 0 {
			best = &placement{n, slices.Clone(scratch), s}
		}
	}
	return best
}

// span returns the positions in b.sorted that a request for this node, or for any, may use.
func (b *Book) span(name string) (from, to int) {
	if name == AnyNode {
		return 0, len(b.sorted)
	}
	if b.nodes[name] == nil {
		return 0, 0
	}
	at := b.search(name)
	return at, at + 1
}

// choose appends n's best GPUs for c to into: as many as c wants, or fewer if n has too few.
func (n *node) choose(c *Claim, goal goal, into []*gpu) []*gpu {
	for i := range n.gpus {
		if g := &n.gpus[i]; g.closed == "" && !g.heldBack && goal.suits(g) && n.eligible(c, g.GPU) {
			into = append(into, g)
		}
	}
	slices.SortStableFunc(into, func(a, b *gpu) int { return goal.score(a.free, a.load).compare(goal.score(b.free, b.load)) })
	if c.GPUCount > 1 {
		into = oneVendor(into, c.GPUCount)
	}
	return into[:min(len(into), c.GPUCount)]
}

// oneVendor keeps the GPUs of the first vendor that has enough, since one job drives one kind.
func oneVendor(gpus []*gpu, want int) []*gpu {
	counts := map[events.Vendor]int{}
	for _, g := range gpus {
		vendor := g.Vendor
		if counts[vendor]++; counts[vendor] == want {
			return slices.DeleteFunc(gpus, func(g *gpu) bool { return g.Vendor != vendor })
		}
	}
	return gpus[:0]
}

// eligible says whether c could ever use the device. A process reaches only one MIG slice.
func (n *node) eligible(c *Claim, d *fleet.GPU) bool {
	return (c.AllowSimulated || !n.simulated()) &&
		(len(c.Named) == 0 || slices.ContainsFunc(c.Named, func(name string) bool { return n.calls(d, name) })) &&
		(c.GPUCount == 1 || d.ParentGPUID == nil)
}

func (g goal) mean(gpus []*gpu) (sum score) {
	for _, gpu := range gpus {
		s := g.score(gpu.free, gpu.load)
		sum.first, sum.second = sum.first+s.first, sum.second+s.second
	}
	return score{sum.first / float64(len(gpus)), sum.second / float64(len(gpus))}
}

// bytesFor is what c gets on each GPU of p. A whole GPU gives all that it has.
func (p *placement) bytesFor(c *Claim) int64 {
	if !c.Whole {
		return c.Bytes
	}
	return slices.MinFunc(p.gpus, func(a, b *gpu) int { return cmp.Compare(a.free, b.free) }).free
}
