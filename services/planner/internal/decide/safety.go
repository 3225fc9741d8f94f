package decide

import (
	"cmp"
	"slices"
	"time"
)

// shortlist is how many of the least loaded GPUs, and of the roomiest, are tried for a workload that could
// go to any node. It keeps a round linear in the size of the fleet.
const shortlist = 16

// restWindows is how long a workload stays after a move has ended, however it ended.
const restWindows = 10

// pool holds the GPUs of one kind that can take a move.
type pool struct {
	lightest, roomiest []*slot
}

// need is the memory to reserve for the job.
func (j *job) need() int64 {
	if j.grant != nil {
		return max(j.peakBytes, j.grant.Bytes)
	}
	return max(j.peakBytes, 1)
}

func (s *slot) free() int64 { return min(s.total-s.committed, s.room) }

func (s *slot) vacant() bool { return len(s.jobs) == 0 && !s.incoming }

// busy says why a GPU can take no part in a move now, or returns "".
func (b *board) busy(s *slot) string {
	switch {
	case s.stale:
		return whyStale
	case s.pending >= b.MaxPendingMigrations:
		return whyPending
	case b.now.Before(s.coolUntil):
		return whyCooling
	case s.settling:
		return whySettling
	}
	return ""
}

// held says why a job that is free to stay must not move now, or returns "".
func (b *board) held(j *job) string {
	switch {
	case j.pinned != "":
		return j.pinned
	case j.bytes < b.MinMigrationSize:
		return whySmall
	case b.now.Sub(j.lastEnd) < restWindows*j.on.window:
		return whyResting
	}
	return ""
}

// backingOff reports whether an urgent move must wait after one that did not happen. The wait doubles each time.
func (b *board) backingOff(j *job) bool {
	return j.failures > 0 && b.now.Sub(j.lastEnd) < max(b.cooldown(), j.on.window)<<min(j.failures-1, 6)
}

// accepts reports whether a GPU may take the job, and would hold it with everyone at their peak.
func (b *board) accepts(to *slot, j *job) bool {
	return to != j.on && !to.closed && to.kind == j.on.kind && j.need() <= to.free() && b.busy(to) == "" &&
		(j.grant == nil || !j.grant.Whole || to.vacant())
}

// welcomes is accepts for a move that is not forced: it leaves headroom, and is no move back.
func (b *board) welcomes(to *slot, j *job) bool {
	spare := to.vacant() || float64(to.peaks+j.peakBytes) <= (1-b.MemoryHeadroom)*float64(to.total)
	return spare && b.accepts(to, j) && !slices.Contains(j.left, to.id) && b.secondsLeft(to, j) > 2*b.warning(j)
}

// pressure ranks GPUs by load and memory together.
func (b *board) pressure(load float64, bytes, total int64) float64 {
	return b.ComputeWeight*load + b.MemoryWeight*float64(bytes)/float64(total)
}

func (b *board) rankTargets() map[kind]*pool {
	pools := map[kind]*pool{}
	for i := range b.slots {
		if s := &b.slots[i]; !s.closed && b.busy(s) == "" {
			if pools[s.kind] == nil {
				pools[s.kind] = new(pool)
			}
			pools[s.kind].lightest = append(pools[s.kind].lightest, s)
		}
	}
	for _, p := range pools {
		p.roomiest = slices.Clone(p.lightest)
		slices.SortFunc(p.roomiest, func(x, y *slot) int { return orByID(x, y, cmp.Compare(y.free(), x.free())) })
		slices.SortFunc(p.lightest, func(x, y *slot) int { return orByID(x, y, cmp.Compare(b.rank(x), b.rank(y))) })
	}
	return pools
}

func orByID(x, y *slot, order int) int {
	if order != 0 {
		return order
	}
	return cmp.Compare(x.id, y.id)
}

func (b *board) rank(s *slot) float64 {
	if b.Policy == Threshold {
		return b.latestPressure(s)
	}
	return b.pressure(s.demand.mean, s.peaks, s.total)
}

// targets yields the GPUs worth trying for a job, those of its own node first. One may come twice.
// A job with a grant restarts on its own node, and so can go to no other.
func (b *board) targets(j *job) func(yield func(*slot) bool) {
	return func(yield func(*slot) bool) {
		for _, s := range b.byNode[j.on.node] {
			if !yield(s) {
				return
			}
		}
		if p := b.pools[j.on.kind]; p != nil && j.grant == nil {
			_ = b.firstFew(p.lightest, yield) && b.firstFew(p.roomiest, yield)
		}
	}
}

func (b *board) firstFew(ranked []*slot, yield func(*slot) bool) bool {
	// Each chosen move may have used up one of them.
	for _, s := range ranked[:min(len(ranked), shortlist+2*len(b.moves))] {
		if !yield(s) {
			return false
		}
	}
	return true
}

// Unfit says why a GPU that was chosen as a target should no longer take its move, or returns "".
func (f *Fleet) Unfit(gpuID string, now time.Time) string {
	g := f.byID[gpuID]
	if g == nil || now.Sub(g.end) > StaleAfter(g.window) {
		return "has no fresh trend"
	}
	s := slot{gpu: g}
	if s.checkHealth(f.faults); s.closed {
		return cmp.Or(s.evictWhy, "is not healthy")
	}
	return ""
}
