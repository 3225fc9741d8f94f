package planner

import (
	"cmp"
	"context"
	"fmt"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/moveapi"
	"github.com/gpuyard/gpuyard/internal/optional"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/planner/internal/decide"
)

const (
	// defaultRows and maxRows apply to the question's limit, which counts the workloads that stay.
	defaultRows = 50
	maxRows     = 1000

	// replyBudget keeps a reply within one NATS message.
	replyBudget = 700 << 10
	// rowOverhead is about the bytes that a row takes, besides its names and its reason.
	rowOverhead = 300
)

// show plans a round without acting on it. Its rows are the open moves, the moves that the round would make, and the
// workloads that would stay, in that order.
func (l *leader) show(ctx context.Context, q moveapi.Question) (moveapi.Plan, error) {
	if q.Limit < 0 || q.Limit > maxRows {
		return moveapi.Plan{}, &bus.Error{
			Code:    bus.CodeInvalid,
			Message: fmt.Sprintf("limit is %d: give 1 to %d", q.Limit, maxRows),
		}
	}

	reply := planReply{
		question: q,
		plan:     moveapi.Plan{Policy: string(l.Settings.Policy), Execute: l.Execute, Rows: []moveapi.Row{}},
	}
	listing, err := l.listGrants(ctx)
	if err != nil {
		reply.plan.Note = "admission does not answer, so grants are unknown and no move can be reserved"
	}

	l.mu.Lock()
	defer l.mu.Unlock()

	moving := map[string]bool{}
	for r := range l.store.All {
		if r.Open() || r.Waiting() {
			moving[r.Migration.Workload] = true
			reply.addOpenMove(r.Migration)
		}
	}

	reply.addRound(l.plan(listing, true), moving)
	return reply.plan, nil
}

// planReply gathers the rows that a question asks for, as far as one reply holds them.
type planReply struct {
	question moveapi.Question
	plan     moveapi.Plan
	stays    int // matching rows so far, of workloads that stay
	bytes    int // of all matching rows so far
}

func (p *planReply) addOpenMove(m events.Migration) {
	if m.Scheduler != nil && m.Step == events.StepProposed && !m.Advice {
		m.Reason += "; the executor for " + *m.Scheduler + " takes it only with --execute, and if the workload opted in"
	}

	p.add(m.Node, moveapi.Row{
		Verdict:     string(m.Step),
		Workload:    m.Workload,
		GPUID:       m.FromGPUID,
		ToGPUID:     optional.UnlessZero(m.ToGPUID),
		MigrationID: &m.MigrationID,
		LoadPercent: m.WorkloadBeforePercent,
		GainPercent: m.PredictedGainPercent,
		Simulated:   m.Simulated,
		Reason:      m.Reason,
	})
}

// addRound adds a round's moves, and then the workloads that stay, except those that are already moving.
func (p *planReply) addRound(round decide.Plan, moving map[string]bool) {
	p.plan.GPUs = round.GPUs

	for _, move := range round.Moves {
		p.add(move.FromNode, moveapi.Row{
			Verdict:     moveapi.VerdictMove,
			Workload:    move.Workload,
			GPUID:       move.From,
			ToGPUID:     &move.To,
			GainPercent: percent(move.Gain),
			Simulated:   move.Simulated,
			Reason:      move.Reason,
		})
	}

	for _, stay := range round.Stays {
		if moving[stay.Workload] {
			continue
		}
		p.add(stay.Node, moveapi.Row{
			Verdict:        moveapi.VerdictStay,
			Workload:       stay.Workload,
			GPUID:          stay.GPU,
			LoadPercent:    percent(stay.Load),
			GPULoadPercent: percent(stay.GPULoad),
			Simulated:      stay.Simulated,
			Reason:         stay.Why,
		})
	}
}

// add keeps a row that matches the question, or counts it as omitted if the reply is full.
func (p *planReply) add(node string, row moveapi.Row) {
	if !p.question.Matches(node, row.Workload) {
		return
	}

	if row.Verdict == moveapi.VerdictStay {
		p.stays++
	}
	p.bytes += rowOverhead + len(row.Workload) + 2*len(row.GPUID) + len(row.Reason) // a row may name two GPUs

	if p.stays > cmp.Or(p.question.Limit, defaultRows) || p.bytes > replyBudget {
		p.plan.Omitted++
		return
	}
	p.plan.Rows = append(p.plan.Rows, row)
}
