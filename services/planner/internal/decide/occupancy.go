package decide

import (
	"cmp"
	"slices"

	"github.com/gpuyard/gpuyard/internal/fleet"
)

// nodeState is a node during a round that consolidates.
type nodeState struct {
	name string
	gpus []*gpuState
	held int  // how many of them have work at the start of the round
	busy int  // how many of those are not below underutilization_threshold
	kept bool // it has work that cannot leave it
	rank int  // work gathers on the nodes of low rank
}

// Unused reports whether so little use, such as a display server's, still leaves a GPU empty.
func Unused(percent float64, bytes int64) bool {
	return percent < fleet.IdleBelowPercent && bytes <= fleet.IdleBytes
}

// background reports whether a workload may be a display server or a daemon, which opens every GPU of its machine.
func (w *workloadState) background() bool { return w.pinReason == whySpans && w.grant == nil }

// countTenants counts the workloads that share a GPU. All that no single workload stands for counts as one.
func (g *gpuState) countTenants() {
	otherLoad := 0.0
	otherBytes := g.unattributed.bytes
	for _, w := range g.placed {
		if w.background() {
			otherLoad += w.mean
			otherBytes += w.bytes
		} else {
			g.tenants++
		}
	}

	// The loads of processes seldom add up to their GPU's, so beside a workload only memory shows other work.
	if g.tenants == 0 && g.unattributed.load > 0 {
		otherLoad += g.unattributed.load
	}

	g.otherUse = g.otherUse || g.allocated || !Unused(100*otherLoad, otherBytes)
	if g.otherUse {
		g.tenants++
	}
	g.measuredTenants = g.tenants
}

// shareUnattributedLoad lets a GPU's workloads carry the load that none accounts for, if it can only be theirs.
func (g *gpuState) shareUnattributedLoad() {
	if g.otherUse || g.tenants == 0 {
		return
	}

	tenants := float64(g.tenants)
	share := demand{mean: g.unattributed.mean / tenants, variance: g.unattributed.variance / tenants}
	for _, w := range g.placed {
		if !w.background() {
			w.demand = w.plus(share)
		}
	}
}

// held reports whether the GPU has work, once the open and the chosen moves are made.
func (g *gpuState) held() bool { return g.tenants > 0 }

// underused reports whether a GPU's expected weighted load is below underutilization_threshold.
func (r *roundState) underused(g *gpuState) bool {
	return r.weightedLoad(g.demand.mean, g.used, g.total) < r.UnderutilizationThreshold
}

// keepsNode reports whether the GPU has work that no move can take off its node.
func (g *gpuState) keepsNode() bool {
	return g.otherUse || slices.ContainsFunc(g.placed, func(w *workloadState) bool {
		inTransit := w.pinReason == whyMoving || w.pinReason == whySettling
		return w.grant != nil || (w.pinReason != "" && !inTransit && !w.background())
	})
}

// rankNodes puts first the nodes that cannot be freed, and then those with the most GPUs in use.
func (r *roundState) rankNodes() []*nodeState {
	nodes := make([]*nodeState, 0, len(r.byNode))
	for name, gpus := range r.byNode {
		node := &nodeState{name: name, gpus: gpus}
		for _, g := range gpus {
			g.host = node
			if g.held() && !g.outdated(r.now) {
				node.held++
				if !r.underused(g) {
					node.busy++
				}
				node.kept = node.kept || g.keepsNode()
			}
		}
		nodes = append(nodes, node)
	}

	slices.SortFunc(nodes, func(a, b *nodeState) int {
		switch {
		case a.kept && !b.kept:
			return -1
		case b.kept && !a.kept:
			return 1
		}
		return cmp.Or(cmp.Compare(b.held, a.held), cmp.Compare(a.name, b.name))
	})
	for i, node := range nodes {
		node.rank = i
	}
	return nodes
}

// openingCost is what a move to a GPU must gain besides, because it takes that GPU, or its node too, back into use.
func (r *roundState) openingCost(to *gpuState) float64 {
	switch {
	case !r.Consolidate || to.held():
		return 0
	case to.host.held == 0:
		return 2 * r.minGain()
	}
	return r.minGain()
}
