package replay

import "slices"

// admit chooses the GPU of a workload that was not running in the last frame. Consolidation may have filled the one
// that it would start on, and admission would then have given it an empty one.
func (s *Simulation) admit(frame *Frame, w *workloadState) {
	g := s.gpuIn(frame, w.gpuID)
	if g == nil || g.usedBytes+w.Bytes <= g.Bytes {
		return
	}

	movedHere := func(w *workloadState) bool { return w.Home != g.ID }
	if !movedHere(w) && !slices.ContainsFunc(g.workloads, movedHere) {
		return // It is the demand itself that overfills the GPU.
	}

	for _, listed := range frame.GPUs {
		other := s.gpus[listed.ID]
		alike := other.Model == g.Model && other.Vendor == g.Vendor && other.Simulated == g.Simulated
		if alike && other.emptyIn(frame) && w.Bytes <= other.Bytes {
			w.gpuID = other.ID
			return
		}
	}
}
