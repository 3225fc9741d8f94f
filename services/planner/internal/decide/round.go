package decide

import (
	"cmp"
	"math"
	"strings"
	"time"

	"github.com/gpuyard/gpuyard/internal/fleet"
	"github.com/gpuyard/gpuyard/internal/optional"
	"github.com/gpuyard/gpuyard/libs/client/grants"
	"github.com/gpuyard/gpuyard/libs/events"
)

// minCoverage is the share of a window that must be measured for its trend to be trusted.
const minCoverage = 0.5

// roundState is the fleet as one round sees it. Choosing a move changes this copy and never the Fleet.
type roundState struct {
	*Settings
	now        time.Time
	allOptedIn bool
	schedulers map[string]bool // those that place their own workloads

	gpus      []gpuState // sorted by id
	byID      map[string]*gpuState
	byNode    map[string][]*gpuState
	workloads map[string]*workloadState // by name
	pools     map[kind]*targetPool
	nodes     []*nodeState // by rank; only if the round consolidates

	movesLeft int // how many more moves the fleet-wide limit allows
	freshGPUs int
	moves     []Move // chosen so far
}

// gpuState is a GPU during a round. Its figures count the open and the chosen moves as made.
type gpuState struct {
	*gpu
	placed []*workloadState // the workloads that are on it at the start of the round

	measured  demand  // before any open or chosen move
	demand    demand  // after those moves
	peaks     int64   // the sum of its workloads' peak memory
	committed int64   // like peaks, but a workload counts for its grant if that is larger
	grantable int64   // the memory that admission has free
	growth    float64 // bytes a second

	stale       bool                  // it is unmeasured, or its latest trend is too old or covers too little of its window
	closed      bool                  // it takes no workload
	evictCause  events.MigrationCause // empty unless its workloads must leave
	evictReason string

	exclusive bool  // its compute mode allows one workload
	unlisted  int64 // memory of processes that cannot be listed, which no grant has explained yet

	host            *nodeState // only if the round consolidates
	tenants         int        // how many workloads share it
	measuredTenants int        // the same, before any open or chosen move
	otherUse        bool       // it has work that no workload of its own stands for

	incoming     bool // a move is on its way here
	pending      int  // open and chosen moves to or from it
	cooldownEnd  time.Time
	gatheredFrom bool // consolidation has lately moved a workload off it
	settling     bool // its latest window began before its last move ended

	stayReason string // why its workloads stay
	keptReason string // why it is not emptied
}

// workloadState is a workload during a round.
type workloadState struct {
	*workload
	demand // the workload's estimate, which a round may add to
	on     *gpuState
	grant  *grants.Grant // nil if it has none

	lastMoveEnd time.Time
	failedMoves int      // how many of its remembered moves did not happen
	leftGPUs    []string // the GPUs that it left recently

	chosen     bool   // this round moves it
	pinReason  string // why it must not move at all
	stayReason string // why this round found no move for it
}

// newRoundState combines the fleet's trends and verdicts with admission's ledger and the earlier moves.
func newRoundState(f *Fleet, input Round) *roundState {
	gpus := f.sortedGPUs()
	r := &roundState{
		Settings:   &f.settings,
		now:        input.Now,
		allOptedIn: input.AllOptedIn,
		schedulers: input.Schedulers,
		gpus:       make([]gpuState, len(gpus)),
		byID:       make(map[string]*gpuState, len(gpus)),
		byNode:     map[string][]*gpuState{},
		workloads:  make(map[string]*workloadState, len(f.workloads)),
		movesLeft:  f.settings.MaxFleetMigrations,
	}
	for i, g := range gpus {
		r.addGPU(&r.gpus[i], g)
		r.gpus[i].applyVerdict(f.verdicts.Judge(g.id, r.now))
		r.gpus[i].applyMeasurement(f.verdicts.GPU(g.id))
	}

	r.applyLedger(&input.Ledger)
	for i := range r.gpus {
		r.gpus[i].countTenants()
		if r.Consolidate {
			r.gpus[i].shareUnattributedLoad()
		}
	}
	for _, past := range input.Moves {
		r.applyPast(past, f.window)
	}

	if r.Consolidate {
		r.nodes = r.rankNodes()
	}
	r.pools = r.rankTargets()
	return r
}

// addGPU fills in the state of g and of its workloads, and indexes them.
func (r *roundState) addGPU(state *gpuState, g *gpu) {
	*state = gpuState{
		gpu:    g,
		placed: make([]*workloadState, len(g.workloads)),
		demand: g.unattributed.demand,
		// Unattributed memory counts at its present size. Each process that was seen late would inflate its peak.
		peaks:     g.unattributed.bytes,
		grantable: math.MaxInt64,
		stale:     g.outdated(r.now) || g.coverage < minCoverage,
	}
	state.closed = state.stale || g.slice || g.allocated || g.total == 0 || math.IsNaN(g.load())

	r.byID[g.id] = state
	r.byNode[g.node] = append(r.byNode[g.node], state)
	if !state.stale {
		r.freshGPUs++
	}

	workloads := make([]workloadState, len(g.workloads))
	for i, w := range g.workloads {
		workloads[i] = workloadState{workload: w, demand: w.demand, on: state}
		state.placed[i] = &workloads[i]
		state.demand = state.demand.plus(w.demand)
		state.peaks += w.peakBytes
		state.growth += w.growth
		r.addWorkload(&workloads[i])
	}
	state.measured = state.demand
	state.committed = state.peaks

	// Where no workload accounts for most of the memory, only the GPU's own series shows its growth.
	if state.growth == 0 && g.unattributed.bytes > g.used/2 {
		state.growth = g.usedGrowth
	}
}

// addWorkload indexes a workload by name, and pins it if it is of a sort that cannot move.
func (r *roundState) addWorkload(w *workloadState) {
	switch {
	case w.on.outdated(r.now):
		// It may run elsewhere by now, so it stays out of the index, where it would seem to span two GPUs.
		w.pinReason = whyStale
		return
	case r.schedulers[SchedulerOf(w.name)] && r.allows(w.name):
		w.pinReason = whyScheduled
	case w.on.slice:
		w.pinReason = whySlice
	case !r.allows(w.name):
		w.pinReason = whyExcluded
	case strings.HasPrefix(w.name, "run:") && !r.allOptedIn:
		w.pinReason = whyNotOptedIn // applyGrant unpins it if its grant is movable
	}

	if sameName := r.workloads[w.name]; sameName != nil {
		sameName.pinReason = whySpans
		w.pinReason = whySpans
	}
	r.workloads[w.name] = w
}

// applyVerdict closes a GPU that takes no new work or is throttled, and marks one whose work must leave.
func (g *gpuState) applyVerdict(verdict fleet.Verdict) {
	g.stale = g.stale || verdict.Unmeasured()
	g.closed = g.closed || !verdict.Open() || verdict.State == events.HealthThrottled

	g.evictCause = verdict.Leave
	g.evictReason = describeLeave(verdict)
}

// applyMeasurement takes in what trends do not say of a GPU. measured is nil if only trends are known of it.
func (g *gpuState) applyMeasurement(measured *fleet.GPU) {
	if measured == nil {
		return
	}

	g.exclusive = measured.Exclusive()
	if !measured.ProcessesKnown() {
		g.unlisted = g.unattributed.bytes
	}
}

// describeLeave words why a GPU's work must leave, to follow its name. It is empty if the work may stay.
func describeLeave(verdict fleet.Verdict) string {
	switch {
	case verdict.Leave == "":
		return ""
	case verdict.Leave == events.CauseFault && verdict.Fault != nil:
		return "has a hardware fault (" + cmp.Or(verdict.Fault.Detail, string(verdict.Fault.Kind)) + ")"
	}
	return "is " + verdict.WhyLeave()
}

// applyLedger takes in admission's free memory and grants.
func (r *roundState) applyLedger(ledger *grants.Listing) {
	for _, room := range ledger.Rooms {
		if g := r.byID[room.GPUID]; g != nil {
			g.grantable = optional.OrZero(room.FreeBytes)
			g.closed = g.closed || room.Closed != ""
		}
	}

	for i := range ledger.Grants {
		grant := &ledger.Grants[i]
		for _, granted := range grant.GPUs {
			if g := r.byID[granted.GPUID]; g != nil {
				r.applyGrant(grant, g)
			}
		}
	}
}

// applyGrant counts a grant's memory on one of its GPUs, and lets the grant decide whether its workload may move.
func (r *roundState) applyGrant(grant *grants.Grant, g *gpuState) {
	g.closed = g.closed || grant.Whole
	if grant.MigrationID != "" && !grant.Adopted {
		return // This is a reservation, and its open move accounts for its memory.
	}

	// Unlisted memory may be the job's own, and is then counted already. If it is not, admission's free memory says so.
	own := min(grant.Bytes, g.unlisted)
	g.unlisted -= own
	g.committed -= own

	w := r.workloads[grant.Workload]
	if w == nil && grant.Workload != "" {
		// The workload has a grant, but none of its processes has been measured.
		w = &workloadState{workload: &workload{name: grant.Workload, load: math.NaN()}, on: g}
		g.placed = append(g.placed, w)
		r.addWorkload(w)
	}
	if w == nil || w.on != g {
		g.committed += grant.Bytes
		g.otherUse = true
		return
	}

	g.committed += max(grant.Bytes-w.peakBytes, 0)
	w.grant = grant
	switch {
	case len(grant.GPUs) > 1:
		w.pinReason = whySpans
	case !grant.Movable:
		w.pinReason = whyNotOptedIn
	case grant.State == grants.Lapsed || grant.KeptBy != nil:
		w.pinReason = whyNoRun
	case w.pinReason == whyNotOptedIn:
		w.pinReason = ""
	}
}
