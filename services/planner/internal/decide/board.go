package decide

import (
	"cmp"
	"math"
	"strings"
	"time"

	"github.com/gpuyard/gpuyard/libs/client/grants"
	"github.com/gpuyard/gpuyard/libs/events"
)

// leastCoverage is the share of a window that must be measured for its trend to be trusted.
const leastCoverage = 0.5

// board is the fleet as one round sees it. Choosing a move changes the board and never the Fleet.
type board struct {
	*Settings
	now     time.Time
	optedIn bool
	slots   []slot
	byID    map[string]*slot
	byNode  map[string][]*slot
	jobs    map[string]*job
	pools   map[kind]*pool
	budget  int // moves that the fleet-wide limit still allows
	fresh   int
	moves   []Move
}

// slot is a GPU, with the open and the chosen moves taken as made.
type slot struct {
	*gpu
	jobs      []*job
	measured  demand // before any such move
	demand    demand
	peaks     int64   // its workloads' peak memory, added up
	committed int64   // the same, or what they were granted if that is more
	room      int64   // what admission has free
	growth    float64 // bytes a second
	incoming  bool    // a move is on its way here
	stale     bool
	closed    bool // it takes no workload
	admits    bool // admission grants on it, so an operator has undrained it if its health is still faulty
	evict     events.MigrationCause
	evictWhy  string
	pending   int
	coolUntil time.Time
	settling  bool   // its latest trend is older than its last move
	why       string // its jobs stay
}

// job is a workload on a slot.
type job struct {
	*tenant
	on       *slot
	grant    *grants.Grant
	pinned   string    // why it must not move at all
	lastEnd  time.Time // of its last move
	failures int       // its remembered moves that did not happen
	left     []string  // GPUs that it left lately
	chosen   bool
	why      string // it stays
}

func newBoard(f *Fleet, r Round) *board {
	gpus := f.sorted()
	b := &board{
		Settings: &f.settings, now: r.Now, optedIn: r.AllOptedIn, budget: f.settings.MaxFleetMigrations, slots: make([]slot, len(gpus)),
		byID: make(map[string]*slot, len(gpus)), byNode: map[string][]*slot{}, jobs: make(map[string]*job, len(f.workloads)),
	}
	for i, g := range gpus {
		b.seat(&b.slots[i], g)
	}
	b.applyLedger(&r.Ledger)
	for i := range b.slots {
		b.slots[i].checkHealth(f.faults)
	}
	for _, past := range r.Moves {
		b.applyPast(past, f.window)
	}
	b.pools = b.rankTargets()
	return b
}

func (b *board) seat(s *slot, g *gpu) {
	// The rest counts at its present size. Its peak would be inflated by each process that was seen late.
	*s = slot{gpu: g, demand: g.rest.demand, peaks: g.rest.bytes, room: math.MaxInt64, jobs: make([]*job, len(g.tenants))}
	s.stale = b.now.Sub(g.end) > StaleAfter(g.window) || g.coverage < leastCoverage
	s.closed = s.stale || g.slice || g.allocated || g.total == 0 || math.IsNaN(g.load())
	b.byID[g.id], b.byNode[g.node] = s, append(b.byNode[g.node], s)
	jobs := make([]job, len(g.tenants))
	for i, t := range g.tenants {
		jobs[i] = job{tenant: t, on: s}
		s.jobs[i] = &jobs[i]
		s.demand, s.peaks, s.growth = s.demand.plus(t.demand), s.peaks+t.peakBytes, s.growth+t.growth
		b.list(&jobs[i])
	}
	if s.growth == 0 && g.rest.bytes > g.used/2 { // mostly memory that no workload accounts for
		s.growth = g.growth
	}
	s.measured, s.committed = s.demand, s.peaks
	if !s.stale {
		b.fresh++
	}
}

// list indexes a job by name, and pins it if its nature forbids a move.
func (b *board) list(j *job) {
	switch {
	case b.now.Sub(j.on.end) > StaleAfter(j.on.window):
		j.pinned = whyStale
		return
	case j.on.slice:
		j.pinned = whySlice
	case !b.allows(j.name):
		j.pinned = whyExcluded
	case strings.HasPrefix(j.name, "run:") && !b.optedIn:
		j.pinned = whyNotOptedIn // until its grant says otherwise
	}
	if twin := b.jobs[j.name]; twin != nil {
		twin.pinned, j.pinned = whySpans, whySpans
	}
	b.jobs[j.name] = j
}

func (s *slot) checkHealth(faults map[string]fault) {
	f, reported := faults[s.id]
	switch {
	case reported && f.kind != events.FaultStalled:
		s.empty(events.CauseFault, "has a hardware fault ("+cmp.Or(f.detail, string(f.kind))+")")
	case s.health == events.HealthFaulty && !s.admits || s.health == events.HealthLost:
		s.empty(events.CauseFault, "is "+string(s.health))
	case reported || s.health != events.HealthOK && s.health != "":
		s.closed = true
	}
}

func (s *slot) empty(cause events.MigrationCause, why string) {
	if s.evict == "" {
		s.closed, s.evict, s.evictWhy = true, cause, why
	}
}

func (b *board) applyLedger(ledger *grants.Listing) {
	for _, d := range ledger.Drains {
		if s := b.byID[d.GPUID]; s != nil {
			s.empty(events.CauseDrain, "is drained")
		}
	}
	for _, r := range ledger.Rooms {
		if s := b.byID[r.GPUID]; s != nil {
			s.room, s.admits = value(r.FreeBytes), r.Closed == ""
			s.closed = s.closed || !s.admits
		}
	}
	for i := range ledger.Grants {
		g := &ledger.Grants[i]
		for _, gpu := range g.GPUs {
			if s := b.byID[gpu.GPUID]; s != nil {
				b.applyGrant(g, s)
			}
		}
	}
}

func (b *board) applyGrant(g *grants.Grant, s *slot) {
	s.closed = s.closed || g.Whole
	if g.MigrationID != "" && !g.Adopted {
		return // a reservation, whose memory its open move accounts for
	}
	j := b.jobs[g.Workload]
	if j == nil && g.Workload != "" { // granted, with no process measured
		j = &job{tenant: &tenant{name: g.Workload, load: math.NaN()}, on: s}
		s.jobs = append(s.jobs, j)
		b.list(j)
	}
	if j == nil || j.on != s {
		s.committed += g.Bytes
		return
	}
	s.committed += max(g.Bytes-j.peakBytes, 0)
	j.grant = g
	switch {
	case len(g.GPUs) > 1:
		j.pinned = whySpans
	case !g.Movable || g.State == grants.Lapsed:
		j.pinned = whyNotOptedIn
	case j.pinned == whyNotOptedIn:
		j.pinned = ""
	}
}

func (b *board) applyPast(p Past, window time.Duration) {
	open := p.Ended.IsZero()
	if open || b.now.Sub(p.Proposed) < window {
		b.budget--
	}
	for _, id := range []string{p.From, p.To} {
		if s := b.byID[id]; s != nil {
			b.hold(s, p)
		}
	}
	j, to := b.jobs[p.Workload], b.byID[p.To]
	if open && to != nil {
		b.applyOpen(p, j, to)
	}
	if j != nil {
		b.remember(j, p)
	}
}

// hold applies a move's limits to one of its GPUs. The cooldown runs from the proposal, and again from a success.
func (b *board) hold(s *slot, p Past) {
	since := p.Proposed
	if p.Ended.IsZero() {
		s.pending++
	} else if p.Done {
		since = p.Ended
		s.settling = s.settling || s.end.Add(-s.window).Before(p.Ended)
	}
	if until := since.Add(b.cooldown()); until.After(s.coolUntil) {
		s.coolUntil = until
	}
}

func (b *board) applyOpen(p Past, j *job, to *slot) {
	if j != nil && j.on.id == p.From {
		shift(j, to, p.Bytes)
	} else {
		to.peaks, to.committed, to.incoming = to.peaks+p.Bytes, to.committed+p.Bytes, true
	}
}

func (b *board) remember(j *job, p Past) {
	switch {
	case p.Ended.IsZero():
		j.pinned = whyMoving
	case !p.Done:
		j.failures++
	case j.on.id == p.From && j.on.end.Add(-j.on.window).Before(p.Ended):
		j.pinned = whySettling // it has left, and the trend does not show that yet
	case b.now.Sub(p.Ended) < j.on.window*time.Duration(b.HistoryWindowSize):
		j.left = append(j.left, p.From)
	}
	if p.Ended.After(j.lastEnd) {
		j.lastEnd = p.Ended
	}
}

// shift takes a move as made. The source keeps the memory, as the move may yet fail.
func shift(j *job, to *slot, bytes int64) {
	from := j.on
	from.demand, from.growth = from.demand.minus(j.demand), max(from.growth-j.growth, 0)
	to.demand, to.growth = to.demand.plus(j.demand), to.growth+j.growth
	to.peaks, to.committed, to.incoming = to.peaks+j.peakBytes, to.committed+bytes, true
	to.closed = to.closed || j.grant != nil && j.grant.Whole
}

// choose adds a move to the plan.
func (b *board) choose(j *job, to *slot, cause events.MigrationCause, reason string) {
	from := j.on
	move := Move{
		Workload: j.name, From: from.id, To: to.id, FromNode: from.node, ToNode: to.node, Simulated: from.kind.simulated,
		Cause: cause, Reason: reason, Bytes: j.need(), Grant: j.grant, PauseSeconds: b.PauseSeconds(j.bytes),
	}
	if j.windows > 0 {
		move.Gain = new(b.relief(j) - b.burden(j, to))
	}
	shift(j, to, move.Bytes)
	to.room -= move.Bytes
	for _, s := range []*slot{from, to} {
		b.hold(s, Past{Proposed: b.now})
	}
	j.chosen, j.pinned, from.why = true, whyMoving, whyOther
	b.budget--
	b.moves = append(b.moves, move)
}
