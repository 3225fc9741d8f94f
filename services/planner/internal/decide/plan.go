package decide

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/gpuyard/gpuyard/libs/client/grants"
	"github.com/gpuyard/gpuyard/libs/events"
)

// Round is what a plan depends on, besides trends and faults.
type Round struct {
	Now time.Time
	// Moves are the open moves, and those that ended within Settings.Memory.
	Moves []Past
	// Ledger holds admission's grants, drains and rooms.
	Ledger grants.Listing
	// AllOptedIn takes every job under `run` as movable. A replay has no grants to tell by.
	AllOptedIn bool
	// Explain asks why each other workload stays.
	Explain bool
}

// Past is a move that has been proposed.
type Past struct {
	Workload, From, To string
	Bytes              int64
	Proposed           time.Time
	Ended              time.Time // zero while the move is open
	Done               bool      // it ended with the workload on the target
}

// Plan is a round's result.
type Plan struct {
	Moves []Move
	Stays []Stay // only if the round asked; those on the busiest GPUs come first
	GPUs  int    // those with a fresh trend
}

// Move is a decision to move a workload.
type Move struct {
	Workload         string
	From, To         string
	FromNode, ToNode string
	Simulated        bool
	Cause            events.MigrationCause
	Reason           string
	Bytes            int64         // to reserve on the target
	Grant            *grants.Grant // the workload's present one, if any
	Gain             *float64      // the expected fall in overload; nil if the workload's load is unknown
	PauseSeconds     float64
}

// Stay says why a workload does not move.
type Stay struct {
	Workload, GPU, Node string
	Simulated           bool
	Load, GPULoad       *float64 // expected; nil if unknown
	Bytes               int64
	Why                 string
}

// Plan chooses the moves to make now. It changes nothing, so asking again gives the same answer.
func (f *Fleet) Plan(r Round) Plan {
	b := newBoard(f, r)
	if b.Policy != Never {
		b.evacuate()
		b.relieveMemory()
		if b.Policy == Threshold {
			b.balanceByThreshold()
		} else {
			b.balanceByPayoff()
		}
	}
	plan := Plan{Moves: b.moves, GPUs: b.fresh}
	if r.Explain {
		plan.Stays = b.stays()
	}
	return plan
}

func (b *board) stays() []Stay {
	order := make([]*slot, len(b.slots))
	for i := range b.slots {
		order[i] = &b.slots[i]
	}
	slices.SortStableFunc(order, func(x, y *slot) int {
		return cmp.Or(cmp.Compare(y.evict, x.evict), cmp.Compare(y.measured.mean, x.measured.mean))
	})
	var stays []Stay
	for _, s := range order {
		for _, j := range s.jobs {
			if !j.chosen {
				stays = append(stays, b.stay(j))
			}
		}
	}
	return stays
}

func (b *board) stay(j *job) Stay {
	s := j.on
	stay := Stay{Workload: j.name, GPU: s.id, Node: s.node, Simulated: s.kind.simulated, Bytes: j.bytes}
	stay.Why = cmp.Or(j.pinned, j.why, s.why, whyFleetLimit)
	if b.Policy == Never {
		stay.Why = whyNever
	} else if s.why == whyCalm && j.why == "" && s.growth == 0 {
		stay.Why = whyCalm // whatever else would hold it
	}
	if j.windows > 0 {
		stay.Load = new(j.mean)
	}
	if !math.IsNaN(s.load()) && !s.stale {
		stay.GPULoad = new(s.measured.mean)
	}
	return stay
}

// Why a workload stays.
const (
	whyNever      = "the policy is never"
	whyStale      = "its GPU has no fresh trend"
	whyUnmeasured = "its utilisation is not measured"
	whyYoung      = "too few windows have been measured"
	whyCalm       = "its GPU is not overloaded"
	whyRelieved   = "an open move of another workload would relieve its GPU"
	whySpike      = "its GPU's overload has been too brief"
	whyNoRelief   = "its leaving would not relieve the GPU enough"
	whyNoGain     = "no move would gain enough to pay for the pause"
	whyBalanced   = "no other GPU is enough less loaded"
	whyNoTarget   = "no healthy GPU that it may go to has room for its peak memory and is free to take a move"
	whyOther      = "another workload of its GPU is the better one to move"
	whyNotOptedIn = "it did not opt in: start it with run --movable"
	whyExcluded   = "it matches no pattern of the workloads setting"
	whySpans      = "it spans several GPUs"
	whySlice      = "it runs on a MIG slice"
	whySmall      = "it is smaller than min_migration_size"
	whyMoving     = "a move of it is open"
	whyResting    = "its last move was too recent"
	whyCooling    = "its GPU is cooling down after a move"
	whySettling   = "its GPU has no trend yet from after its last move"
	whyPending    = "its GPU has max_pending_migrations open"
	whyFleetLimit = "the fleet has reached max_fleet_migrations"
)
