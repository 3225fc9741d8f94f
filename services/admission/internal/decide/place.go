package decide

import (
	"cmp"
	"slices"
	"time"

	"github.com/gpuyard/gpuyard/internal/fleet"
	"github.com/gpuyard/gpuyard/libs/events"
)

// placement is a set of one node's GPUs for a request.
type placement struct {
	node  *node
	gpus  []*gpu
	score score // the mean of its GPUs' scores
}

// score ranks GPUs and placements. Lower is better.
type score struct {
	tier     float64
	primary  float64
	tieBreak float64
}

func (s score) compare(other score) int {
	return cmp.Or(
		cmp.Compare(s.tier, other.tier),
		cmp.Compare(s.primary, other.primary),
		cmp.Compare(s.tieBreak, other.tieBreak),
	)
}

// spreadScore prefers the least busy GPU, and among equals the emptiest.
func spreadScore(free int64, load float64) score {
	return score{primary: load, tieBreak: -float64(free)}
}

// packScore prefers the fullest GPU, and among equals the least busy.
func packScore(free int64, load float64) score { return score{primary: float64(free), tieBreak: load} }

// emptiestScore prefers the GPU with the most free memory, whatever its load.
func emptiestScore(free int64, _ float64) score { return score{primary: -float64(free)} }

// criteria say what a search looks for. The two functions of a bound let it skip a node without opening it.
type criteria struct {
	suits    func(*gpu) bool
	score    func(free int64, load float64) score
	maySuit  func(*nodeBound) bool  // false only if no GPU of the node suits
	bestCase func(*nodeBound) score // no GPU of the node that suits scores lower
	byTier   bool                   // a GPU's tier goes before its score
}

// tiered puts a tier before a score, if the search goes by tier.
func (want criteria) tiered(tier float64, s score) score {
	if want.byTier {
		s.tier = tier
	}
	return s
}

func (want criteria) scoreOf(g *gpu) score { return want.tiered(g.tier, want.score(g.free, g.load)) }

// minBytes is what c needs free on each GPU. A request for whole GPUs may give no size, but a full GPU never suits.
func (c *Claim) minBytes() int64 { return max(c.Bytes, 1) }

// findFit returns the best GPUs that can take c now, or nil.
func (s *State) findFit(c *Claim, now time.Time) *placement {
	need := c.minBytes()
	want := criteria{
		suits:    func(g *gpu) bool { return g.free >= need && (g.unused || !c.Whole) },
		score:    spreadScore,
		maySuit:  func(b *nodeBound) bool { return b.mostFree >= need },
		bestCase: func(b *nodeBound) score { return spreadScore(b.mostFree, b.leastLoad) },
		byTier:   true,
	}
	if s.settings.Pack {
		want.score = packScore
		want.bestCase = func(b *nodeBound) score { return packScore(max(b.leastFree, need), b.leastLoad) }
	}
	return s.search(c, want, now)
}

// findNearestFit returns the GPUs that are closest to taking c, among those that will once their grants end, or nil.
func (s *State) findNearestFit(c *Claim, now time.Time) *placement {
	need := c.minBytes()
	want := criteria{
		suits:    func(g *gpu) bool { return g.attainable >= need && (g.attainableWhole || !c.Whole) },
		score:    emptiestScore,
		maySuit:  func(b *nodeBound) bool { return b.mostAttainable >= need },
		bestCase: func(b *nodeBound) score { return emptiestScore(b.mostFree, b.leastLoad) },
	}
	return s.search(c, want, now)
}

// search returns the best placement on a freshly measured node, or nil. Of equals, the first by name wins.
func (s *State) search(c *Claim, want criteria, now time.Time) *placement {
	var best *placement
	var chosen []*gpu // reused from node to node
	nowUS := now.UnixMicro()

	from, to := s.nodeRange(c.Node)
	for i := from; i < to; i++ {
		bound := &s.bounds[i]
		if bound.staleAtUS <= nowUS || !want.maySuit(bound) {
			continue
		}
		if best != nil && want.tiered(bound.leastTier, want.bestCase(bound)).compare(best.score) >= 0 {
			continue
		}

		n := s.sorted[i]
		chosen = n.chooseGPUs(c, want, chosen[:0])
		if len(chosen) < c.GPUCount {
			continue
		}
		if mean := want.meanScore(chosen); best == nil || mean.compare(best.score) < 0 {
			best = &placement{node: n, gpus: slices.Clone(chosen), score: mean}
		}
	}
	return best
}

// nodeRange returns the positions in s.sorted that a request for this node, or for any, may use.
func (s *State) nodeRange(name string) (from, to int) {
	if name == AnyNode {
		return 0, len(s.sorted)
	}
	if s.nodes[name] == nil {
		return 0, 0
	}
	at := s.indexOf(name)
	return at, at + 1
}

// chooseGPUs fills an empty slice with n's best GPUs for c: as many as c wants, or fewer if n has too few.
func (n *node) chooseGPUs(c *Claim, want criteria, chosen []*gpu) []*gpu {
	for i := range n.gpus {
		if g := &n.gpus[i]; g.open() && !g.heldBack && want.suits(g) && n.eligible(c, g.GPU) {
			chosen = append(chosen, g)
		}
	}

	slices.SortStableFunc(chosen, func(a, b *gpu) int {
		return want.scoreOf(a).compare(want.scoreOf(b))
	})
	if c.GPUCount > 1 {
		chosen = keepOneVendor(chosen, c.GPUCount)
	}
	return firstN(chosen, c.GPUCount)
}

// keepOneVendor keeps the GPUs of the first vendor that has enough, since one job drives one vendor's GPUs.
func keepOneVendor(gpus []*gpu, enough int) []*gpu {
	counts := map[events.Vendor]int{}
	for _, g := range gpus {
		vendor := g.Vendor
		counts[vendor]++
		if counts[vendor] == enough {
			return slices.DeleteFunc(gpus, func(other *gpu) bool { return other.Vendor != vendor })
		}
	}
	return gpus[:0]
}

// eligible reports whether c could ever use the device.
func (n *node) eligible(c *Claim, device *fleet.GPU) bool {
	if device.Integrated || (n.simulated() && !c.AllowSimulated) {
		return false
	}
	if c.GPUCount != 1 && device.ParentGPUID != nil {
		return false // A process can reach only one MIG slice.
	}
	if !device.MayBeModel(c.Model) {
		return false
	}
	return len(c.NamedGPUs) == 0 || n.isNamedBy(c, device)
}

// isNamedBy reports whether the device is one that c insists on.
func (n *node) isNamedBy(c *Claim, device *fleet.GPU) bool {
	return slices.ContainsFunc(c.NamedGPUs, func(name string) bool { return n.isNamed(device, name) })
}

func (want criteria) meanScore(gpus []*gpu) score {
	var sum score
	for _, g := range gpus {
		each := want.scoreOf(g)
		sum.tier += each.tier
		sum.primary += each.primary
		sum.tieBreak += each.tieBreak
	}

	count := float64(len(gpus))
	return score{tier: sum.tier / count, primary: sum.primary / count, tieBreak: sum.tieBreak / count}
}

// bytesFor is what c gets on each GPU of p. A request for whole GPUs gets all that the smallest of them has free.
func (p *placement) bytesFor(c *Claim) int64 {
	if !c.Whole {
		return c.Bytes
	}
	return slices.MinFunc(p.gpus, func(a, b *gpu) int { return cmp.Compare(a.free, b.free) }).free
}
