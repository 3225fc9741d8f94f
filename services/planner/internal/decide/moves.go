package decide

import (
	"time"

	"github.com/gpuyard/gpuyard/libs/events"
)

// applyPast counts an earlier move against the limits of the fleet, of its two GPUs and of its workload.
func (r *roundState) applyPast(move Past, window time.Duration) {
	if move.open() || r.now.Sub(move.Proposed) < window {
		r.movesLeft--
	}
	for _, id := range []string{move.From, move.To} {
		if g := r.byID[id]; g != nil {
			r.limitGPU(g, move)
		}
	}

	w := r.workloads[move.Workload]
	if to := r.byID[move.To]; move.open() && to != nil {
		applyOpen(move, w, to)
	}
	if w != nil {
		r.limitWorkload(w, move)
	}
}

// limitGPU applies a move's limits to one of its GPUs. The cooldown runs from the proposal, and again from a success.
func (r *roundState) limitGPU(g *gpuState, move Past) {
	since := move.Proposed
	if move.open() {
		g.pending++
	} else if move.Done {
		since = move.Ended
		g.gatheredFrom = g.gatheredFrom || (move.From == g.id && move.Cause == events.CauseConsolidation)
		g.settling = g.settling || g.windowStart().Before(move.Ended)
	}

	if end := since.Add(r.cooldown()); end.After(g.cooldownEnd) {
		g.cooldownEnd = end
	}
}

// limitWorkload notes what an earlier move of a workload means for its next one.
func (r *roundState) limitWorkload(w *workloadState, move Past) {
	switch {
	case move.open():
		w.pinReason = whyMoving
	case !move.Done:
		w.failedMoves++
	case w.on.id == move.From && w.on.windowStart().Before(move.Ended):
		w.pinReason = whySettling // It has left, but the trend does not show that yet.
	case r.now.Sub(move.Ended) < w.on.window*time.Duration(r.HistoryWindowSize):
		w.leftGPUs = append(w.leftGPUs, move.From)
	}

	if move.Ended.After(w.lastMoveEnd) {
		w.lastMoveEnd = move.Ended
	}
}

// applyOpen counts an open move as made. If the source no longer shows the workload, only its memory is counted.
func applyOpen(move Past, w *workloadState, to *gpuState) {
	if w != nil && w.on.id == move.From {
		countAsMoved(w, to, move.Bytes)
		return
	}
	to.peaks += move.Bytes
	to.committed += move.Bytes
	to.incoming = true
	to.tenants++
}

// countAsMoved shifts a workload's demand to the target. Its memory counts on both GPUs, as the move may still fail.
func countAsMoved(w *workloadState, to *gpuState, reservedBytes int64) {
	from := w.on
	from.demand = from.demand.minus(w.demand)
	from.growth = max(from.growth-w.growth, 0)
	from.tenants--

	to.receive(w, reservedBytes)
}

// receive counts a workload that is on its way to the GPU.
func (g *gpuState) receive(w *workloadState, reservedBytes int64) {
	g.demand = g.demand.plus(w.demand)
	g.growth += w.growth
	g.peaks += w.peakBytes
	g.committed += reservedBytes
	g.tenants++
	g.incoming = true
	g.closed = g.closed || w.needsWholeGPU()
}

// chooseTogether chooses moves as one group, and returns them as they stand in the plan.
func (r *roundState) chooseTogether(placements []placement, cause events.MigrationCause, reason string) []Move {
	first := len(r.moves)
	for _, p := range placements {
		r.choose(p.workload, p.to, cause, reason)
		r.moves[len(r.moves)-1].Group = first
	}
	return r.moves[first:]
}

// choose adds a move to the plan, and counts it as made for the rest of the round.
func (r *roundState) choose(w *workloadState, to *gpuState, cause events.MigrationCause, reason string) {
	from := w.on
	move := Move{
		Workload:     w.name,
		From:         from.id,
		To:           to.id,
		FromNode:     from.node,
		ToNode:       to.node,
		Simulated:    from.kind.simulated,
		Cause:        cause,
		Reason:       reason,
		Bytes:        w.bytesNeeded(),
		Grant:        w.grant,
		PauseSeconds: r.PauseSeconds(w.bytes),
		Group:        len(r.moves),
	}
	if w.windows > 0 {
		move.Gain = new(r.overloadRemoved(w) - r.overloadAdded(w, to))
	}
	r.moves = append(r.moves, move)
	r.movesLeft--

	countAsMoved(w, to, move.Bytes)
	to.grantable -= move.Bytes
	r.limitGPU(from, Past{Proposed: r.now})
	r.limitGPU(to, Past{Proposed: r.now})

	w.chosen = true
	w.pinReason = whyMoving
	from.stayReason = whyOther
}
