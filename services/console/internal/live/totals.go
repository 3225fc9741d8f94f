package live

// Totals sums up GPUs. A MIG slice is never added to its parent, and a stale GPU adds no reading.
type Totals struct {
	GPUs, Nodes           int
	Broken, Stale         int
	Owned, Idle, Free     int
	Utilization           *float64 // the mean over the GPUs that report one
	MemoryUsed, MemoryAll *float64 // over the GPUs that report both
	Power                 *float64
}

// Sum adds up the GPUs of the fleet that are simulated, or those that are not. The two are never summed together.
func Sum(gpus []*GPU, simulated bool) (t Totals) {
	nodes, measured, slicesOwned := map[string]bool{}, 0, map[string]bool{}
	for _, g := range gpus {
		if g.Parent != "" && len(g.Owners) > 0 {
			slicesOwned[g.Parent] = true
		}
	}
	for _, g := range gpus {
		if g.Simulated != simulated || g.Parent != "" || g.State == Imported || g.State == Gone {
			continue
		}
		nodes[g.Node] = true
		t.count(g, slicesOwned[g.ID])
		measured += one(g.Utilization != nil)
		t.Utilization, t.Power = Add(t.Utilization, g.Utilization), Add(t.Power, g.Power)
		if g.MemoryUsed != nil && g.MemoryTotal != nil {
			t.MemoryUsed, t.MemoryAll = Add(t.MemoryUsed, g.MemoryUsed), Add(t.MemoryAll, g.MemoryTotal)
		}
	}
	if t.Nodes = len(nodes); measured > 0 {
		t.Utilization = new(*t.Utilization / float64(measured))
	}
	return t
}

func (t *Totals) count(g *GPU, sliceOwned bool) {
	t.GPUs++
	t.Broken += one(g.State.Broken())
	t.Stale += one(g.State == Stale)
	t.Idle += one(g.State == Idle)
	t.Free += one(g.State == Free)
	t.Owned += one(g.State != Stale && (sliceOwned || len(g.Owners) > 0))
}

func one(counts bool) int {
	if counts {
		return 1
	}
	return 0
}
