package decide

// The tiers in which GPUs are filled, so that what the planner has emptied stays free for as long as it can.
const (
	tierInUse = iota
	tierEmptiedGPU
	tierEmptiedNode
)

// tierOf says how late a GPU is filled. A grant takes it back into use before any of its processes is measured.
func (n *node) tierOf(g *gpu) float64 {
	switch {
	case !g.Emptied || len(n.grantsOn(g.GPUID)) > 0:
		return tierInUse
	case g.Node.Emptied && len(n.Grants) == 0:
		return tierEmptiedNode
	}
	return tierEmptiedGPU
}
